"""Changes to a tensor that need no quantizing."""

from __future__ import annotations

from dataclasses import dataclass

TENSOR_SETTINGS = ("tensor", "tensors")


@dataclass(frozen=True)
class SetValues:
    """Replaces an F32 vector of a GGUF, or adds it."""

    values: tuple[float, ...]


@dataclass(frozen=True)
class ReorderRows:
    order: tuple[int, ...]  # new row i is old row `order[i]`; a vector's elements count as its rows


@dataclass(frozen=True)
class AddToValues:
    amount: float
    # The exact result, if it is known. The sum can be off, because adding 1 rounds away the low bits of small values.
    exact: tuple[float, ...] | None = None


TensorChange = SetValues | ReorderRows | AddToValues
