"""Changes to a tensor that need no quantizing."""

from __future__ import annotations

from dataclasses import dataclass

TENSOR_SETTINGS = ("tensor", "tensors", "tensor names")


@dataclass(frozen=True)
class SetValues:
    """Replaces an F32 vector of a GGUF, or adds it."""

    values: tuple[float, ...]


@dataclass(frozen=True)
class ReorderRows:
    order: tuple[int, ...]  # along the first dimension, new place i gets what was at `order[i]`


@dataclass(frozen=True)
class AddToValues:
    amount: float
    # The exact result, if it is known. The sum can be off, because adding 1 rounds away the low bits of small values.
    exact: tuple[float, ...] | None = None


@dataclass(frozen=True)
class CopyOf:
    """Takes the bytes that the file has for another tensor of the same shape and type."""

    name: str


@dataclass(frozen=True)
class Transpose:
    """Stores row by row a matrix of floats that was stored column by column. The shape stays."""


TensorChange = SetValues | ReorderRows | AddToValues | CopyOf | Transpose
