"""What merging adds to a tensor. Only the rows that are asked for are worked out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tokcheck.runtimes.network.tensors import StoredTensor

if TYPE_CHECKING:
    from tokcheck.runtimes.network.decoding import Floats, Places

_MOST_TELLING_ROWS = 64


@dataclass(frozen=True, eq=False)
class Addition(StoredTensor):
    compute: Callable[[Places], Any] | None = None  # None if its values cannot be known
    changed_rows: Sequence[int] = ()  # if it changes only a few

    @property
    def is_computed(self) -> bool:
        return True

    @property
    def telling_rows(self) -> Sequence[int]:
        return self.changed_rows[:_MOST_TELLING_ROWS]

    @property
    def why_unreadable(self) -> str | None:
        return None if self.compute else "tokcheck does not know how this kind of adapter changes it"

    def decoded(self, rows: list[int]) -> Floats:
        assert self.compute is not None
        return np.asarray(self.compute(np.array(rows)), "f4")


def _addition(
    name: str, shape: tuple[int, ...], compute: Callable[[Places], Any], rows: Sequence[int] = ()
) -> Addition:
    return Addition(name, shape, "F32", (), None, compute=compute, changed_rows=rows)


def unknown(name: str, shape: tuple[int, ...]) -> Addition:
    return Addition(name, shape, "F32", (), None)


def rows_of(tensor: StoredTensor, rows: Places | None = None) -> Floats:
    """Not remembered, since an adapter may be as large as the memory."""
    return tensor.take((np.arange(tensor.row_count) if rows is None else rows) * tensor.width, tensor.width)


def product(name: str, scale: float, left: StoredTensor, right: StoredTensor, is_transposed: bool) -> Addition:
    if is_transposed:
        shape = (right.shape[1], left.shape[0])
        return _addition(name, shape, lambda rows: scale * (rows_of(right).T[rows] @ rows_of(left).T))
    return _addition(name, (left.shape[0], right.shape[1]), lambda rows: scale * (rows_of(left, rows) @ rows_of(right)))


def with_magnitude(plain: Addition, base: StoredTensor, magnitude: StoredTensor) -> Addition:
    """DoRA gives each merged row a trained length."""

    def difference(rows: Places) -> Any:
        before = rows_of(base, rows)
        after = before + rows_of(plain, rows)
        factors = rows_of(magnitude).ravel()[rows] / (np.linalg.norm(after, axis=1) + 1e-30)
        return after * factors[:, None] - before

    return _addition(plain.name, plain.shape, difference)


def _by_expert(name: str, shape: tuple[int, ...], factors_of: Callable[[int], tuple[Floats, Floats]]) -> Addition:
    def products(rows: Places) -> Any:
        experts, within = np.divmod(rows, shape[1])
        factors = ((expert, *factors_of(int(expert))) for expert in np.unique(experts))
        return np.concatenate([left[within[experts == expert]] @ right for expert, left, right in factors])

    return _addition(name, shape, products)


def _slice_of(tensor: StoredTensor, expert: int, rows: int) -> Floats:
    return rows_of(tensor, np.arange(expert * rows, (expert + 1) * rows))


def for_mlx_experts(name: str, scale: float, a: StoredTensor, b: StoredTensor) -> Addition:
    """Each factor has a matrix for each expert."""
    (count, outputs, rank), inputs = b.shape, a.shape[2]
    return _by_expert(
        name, (count, outputs, inputs), lambda it: (scale * _slice_of(b, it, outputs), _slice_of(a, it, rank))
    )


def for_peft_experts(name: str, scale: float, a: StoredTensor, b: StoredTensor, rank: int) -> tuple[Addition, Addition]:
    """With a row for each output, and with one for each input. A lists the experts in turn, and B interleaves them."""
    count, outputs, inputs = a.shape[0] // rank, b.shape[0], a.shape[1]

    def factors(expert: int) -> tuple[Floats, Floats]:
        return scale * rows_of(b)[:, expert::count], _slice_of(a, expert, rank)

    def transposed(expert: int) -> tuple[Floats, Floats]:
        left, right = factors(expert)
        return right.T, left.T

    return _by_expert(name, (count, outputs, inputs), factors), _by_expert(name, (count, inputs, outputs), transposed)


def for_tokens(name: str, base: StoredTensor, trained: StoredTensor, ids: list[int]) -> Addition:
    """PEFT saves the new rows themselves, in the order of their ids in its config."""

    def difference(rows: Places) -> Any:
        before = rows_of(base, rows)
        after = [
            rows_of(trained)[ids.index(row)] if row in ids else old
            for row, old in zip(rows.tolist(), before, strict=True)
        ]
        return np.stack(after) - before

    return (
        _addition(name, base.shape, difference, ids)
        if trained.shape == (len(ids), base.width)
        else unknown(name, base.shape)
    )
