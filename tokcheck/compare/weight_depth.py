"""How much tensor data the rules read. A check samples; a repair or a scan looks further."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from tokcheck.runtimes.network.names import layer_of


@dataclass(frozen=True)
class Depth:
    every_layer: bool = False
    every_value: bool = False
    # The rows with NaN or Inf by file and offset, so that trying an edit does not scan the model again.
    scanned: dict[tuple[str, int], set[int]] = field(default_factory=dict)


_depth: ContextVar[Depth | None] = ContextVar("depth", default=None)


def depth() -> Depth:
    return _depth.get() or Depth()


@contextmanager
def reading(every_layer: bool = False, every_value: bool = False) -> Iterator[None]:
    token = _depth.set(Depth(every_layer or every_value, every_value))
    try:
        yield
    finally:
        _depth.reset(token)


def in_chosen_layers(names: Iterable[str]) -> list[str]:
    """Those of the first, middle and last layer, and those outside the layers."""
    layers = {name: layer_of(name) for name in names}
    chosen = sorted({layer for layer in layers.values() if layer is not None})
    if chosen and not depth().every_layer:
        chosen = [chosen[0], chosen[len(chosen) // 2], chosen[-1]]
    return sorted((name for name, layer in layers.items() if layer in (None, *chosen)), key=lambda n: layers[n] or 0)
