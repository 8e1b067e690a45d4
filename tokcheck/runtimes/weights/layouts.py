"""Tensors at a known offset."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import partial
from math import prod

from tokcheck.model.blob import Blob, MemoryBlob
from tokcheck.runtimes.network.decoding import FLOAT_SIZES, from_floats, from_scaled_int8
from tokcheck.runtimes.network.tensors import Plane, StoredTensor


def float_tensor(
    name: str, shape: tuple[int, ...], blob: Blob, offset: int, type_name: str = "F32", file: str = ""
) -> StoredTensor:
    plane = Plane(blob, offset, prod(shape[-1:]) * FLOAT_SIZES[type_name])
    return StoredTensor(name, shape, type_name, (plane,), partial(from_floats, type_name), file)


def scaled_int8_tensor(name: str, shape: tuple[int, ...], blob: Blob, offset: int, group_size: int) -> StoredTensor:
    """All the int8 values, then a float32 scale for each group. If groups span rows, each group counts as a row."""
    if shape[-1] % group_size:
        shape = (prod(shape) // group_size, group_size)
    planes = Plane(blob, offset, shape[-1]), Plane(blob, offset + prod(shape), shape[-1] // group_size * 4)
    return StoredTensor(name, shape, "int8", planes, from_scaled_int8)


def vector_in_memory(name: str, values: Sequence[float]) -> StoredTensor:
    return float_tensor(name, (len(values),), MemoryBlob(name, struct.pack(f"<{len(values)}f", *values)), 0)
