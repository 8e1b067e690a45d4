"""Compares every tensor of the layer at which `--run` saw the outputs part."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.weights.attention import projections
from tokcheck.compare.rules.weights.norms import NORM, norms
from tokcheck.compare.rules.weights.sampling import weight_pair
from tokcheck.model.display import listing, quote
from tokcheck.model.memo import memoized
from tokcheck.runtimes.network.names import layer_of
from tokcheck.runtimes.network.tensors import StoredTensor

T = TypeVar("T")
# Converters reorder these, so their rows are compared by the rule about that order.
_REORDERED = re.compile(r"\.attn_[qk]\.")
_CHUNK_VALUES = 1 << 21


class LayerMatch(NamedTuple):
    differing: dict[StoredTensor, str]  # each with what is wrong, as the end of a sentence
    not_compared: list[str]


@rule(Stage.WEIGHTS, reads=["tensors"], effect="computes", needs=[needs.weights], on_request="run")
def tensor_differs(comparison: Comparison) -> Iterator[Fault]:
    """A tensor differs from the reference's, in the first layer where `--run` found different outputs.

    Harm: that layer and all after it compute something else.
    Example: a matrix that is all zeros after an interrupted download.
    Fix: download or convert the model again.
    """
    computation = comparison.run.computation
    if computation is None or computation.answer == "as expected" or comparison.is_ancestor:
        return
    if differing := layer_match(comparison).differing:
        first, *others = differing
        yield Fault(
            f"the model computes something else: {quote(first.name)} {differing[first]}",
            first.location,
            help="download or convert the model again; if it is a fine-tune of the reference, pass --base",
            notes=[f"also different: {listing(quote(it.name) for it in others)}"] if others else [],
            evidence={"tensors": [it.name for it in differing]},
            subjects=["tensor values"],
        )


@memoized
def layer_match(comparison: Comparison) -> LayerMatch:
    """Where no layer departs, the tensors after the layers are compared. The first layer includes the embedding."""
    from tokcheck.running.tolerance import weight_error

    computation, pair = comparison.run.computation, weight_pair(comparison)
    assert computation is not None
    layers = {computation.layer, None} if computation.layer == 0 else {computation.layer}
    reordered = {it.gguf_name: it for it in _or_nothing(projections, comparison)}
    shifted = {it.tensor: it for it in _or_nothing(norms, comparison)}
    match = LayerMatch({}, [])
    for name, expected in pair.reference.tensors.items():
        if layer_of(name) not in layers:
            continue
        found = pair.candidate.tensors.get(name)
        if found is None or found.shape[1:] != expected.shape[1:] or not (found.decode and expected.decode):
            match.not_compared.append(name)
        elif name in reordered or found in shifted:
            if (reordered[name].found if name in reordered else shifted[found].found) is None:
                match.differing[found] = _difference(expected, found, 0) or ""
        elif _REORDERED.search(name) or NORM.fullmatch(name):
            match.not_compared.append(name)
        elif cause := _difference(expected, found, weight_error(expected) + weight_error(found)):
            match.differing[found] = cause
    return match


def _or_nothing(measure: Callable[[Comparison], list[T]], comparison: Comparison) -> list[T]:
    try:
        return measure(comparison)
    except UncheckedError:
        return []


def _difference(expected: StoredTensor, found: StoredTensor, allowed: float) -> str | None:
    import numpy as np

    for tensor in (expected, found):
        tensor.require_readable()
    rows, step = min(expected.row_count, found.row_count), max(_CHUNK_VALUES // expected.width, 1)
    size = error = 0.0
    lost_rows = 0
    for start in range(0, rows, step):
        one, other = (
            np.nan_to_num(it.decoded(list(range(start, min(start + step, rows))))) for it in (expected, found)
        )
        size, error = (
            size + float(np.square(one, dtype="f8").sum()),
            error + float(np.square(other - one, dtype="f8").sum()),
        )
        lost_rows += int((one.any(1) & ~other.any(1)).sum())
    if error <= allowed**2 * size:
        return None
    if lost_rows:
        return "is all zeros" if lost_rows == rows else f"has {lost_rows:,} of its {rows:,} rows all zeros"
    return f"differs from the reference's by {(error / max(size, 1e-30)) ** 0.5:.0%}, which quantizing does not explain"
