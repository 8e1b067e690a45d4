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
    # The outcome, where it is known better than the sum: adding 1 has rounded away the low bits of small values.
    exact: tuple[float, ...] | None = None


TensorChange = SetValues | ReorderRows | AddToValues
