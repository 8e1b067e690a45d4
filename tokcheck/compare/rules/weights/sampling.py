"""Chooses rows within a budget of bytes, and measures how alike they are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tokcheck.compare.probes.from_tokens import spread
from tokcheck.compare.rule import UncheckedError
from tokcheck.model.display import quote
from tokcheck.model.run import Run
from tokcheck.runtimes.network.decoding import FLOAT_SIZES
from tokcheck.runtimes.network.names import layer_of
from tokcheck.runtimes.network.tensors import StoredTensor

if TYPE_CHECKING:
    from tokcheck.runtimes.network.decoding import Floats

_TABLE_BYTES = 512 << 10
_WIDEST_ROW = 1 << 17
_RUNS = 12


def affordable(tensor: StoredTensor, budget: int, fewest: int, most: int) -> int:
    """How many rows fit in `budget` bytes. Any value counts as two bytes, so that both sides choose the same rows."""
    if tensor.width > _WIDEST_ROW:
        raise UncheckedError(f"the rows of {quote(tensor.name)} are too long to sample")
    return min(max(budget // (2 * tensor.width), fewest), most)


def runs_across(tensor: StoredTensor, size: int) -> list[range]:
    """Runs of neighbouring rows, from the first to the last of `size`."""
    size = min(size, tensor.row_count)
    length = min(affordable(tensor, _TABLE_BYTES // _RUNS, 3, 20), size)
    runs = affordable(tensor, _TABLE_BYTES // max(length, 1), 4, _RUNS)
    return [range(start, start + length) for start in spread(range(size - length + 1), runs)]


def rows_across(tensor: StoredTensor, size: int) -> list[int]:
    return sorted({row for run in runs_across(tensor, size) for row in run})


def finite_rows(tensor: StoredTensor, rows: list[int] | range) -> Floats:
    """NaN and Inf have a rule of their own, and count as 0 here. So do values whose squares would overflow."""
    values = tensor.rows(rows)
    values[~(abs(values) < 1e15)] = 0
    return values


def lengths(rows: Floats) -> Floats:
    found: Floats = (rows * rows).sum(-1) ** 0.5
    return found


def cosines(left: Floats, right: Floats) -> Floats:
    """Two rows of zeros count as alike."""
    one, other = lengths(left), lengths(right)
    found: Floats = (left * right).sum(-1) / (one * other + 1e-30) + ((one == 0) & (other == 0))
    return found


def median(values: Floats) -> float:
    """Written here because `numpy.median` imports `numpy.ma`, which slows the start."""
    ordered = values.flatten()
    ordered.sort()
    return float(ordered[len(ordered) // 2])


def are_floats(*tensors: StoredTensor) -> bool:
    return all(tensor.type_name in FLOAT_SIZES for tensor in tensors)


def in_chosen_layers(names: Iterable[str], run: Run) -> list[str]:
    """The tensor names outside the layers, and those of the first, middle and last layer (or of all, on request).

    The layer at which `--run` saw the outputs part is chosen too.
    """
    layers = {name: layer_of(name) for name in names}
    chosen = sorted({layer for layer in layers.values() if layer is not None})
    if chosen and not run.every_layer:
        departing = run.computation.layer if run.computation else None
        chosen = [chosen[0], chosen[len(chosen) // 2], chosen[-1], *filter(None, [departing])]
    return sorted((name for name, layer in layers.items() if layer in (None, *chosen)), key=lambda n: layers[n] or 0)
