"""A GGUF's tensor list: what ggml requires of it, and where each tensor's data lies."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import prod

from tokcheck.knowledge.llamacpp import BLOCK_SIZES
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob
from tokcheck.model.display import quote
from tokcheck.model.gguf import Header, TensorInfo
from tokcheck.readers.gguf_shards import shards_of
from tokcheck.runtimes.network.decoding import from_ggml
from tokcheck.runtimes.network.tensors import Plane, StoredTensor, float_tensor

ALIGNMENT_KEY = "general.alignment"
_MOST_DIMENSIONS = 4
_LONGEST_NAME = 63

_FLOAT_TYPES = {0: "F32", 1: "F16", 28: "F64", 30: "BF16"}
_INTEGER_TYPES = {24: "I8", 25: "I16", 26: "I32", 27: "I64"}


def byte_size(tensor: TensorInfo) -> int | None:
    """None for a type that llama.cpp does not know."""
    if tensor.ggml_type not in BLOCK_SIZES:
        return None
    elements, size = BLOCK_SIZES[tensor.ggml_type]
    return prod(tensor.dims) // elements * size


def data_end(header: Header, tensor: TensorInfo) -> int:
    return header.data_start + tensor.offset + (byte_size(tensor) or 0)


def has_valid_alignment(header: Header) -> bool:
    declared = header.value(ALIGNMENT_KEY)
    return declared is None or (type(declared) is int and declared > 0 and declared.bit_count() == 1)


def entry_faults(tensors: list[TensorInfo]) -> Iterator[str]:
    seen = set()
    for tensor in tensors:
        if fault := "is listed twice" if tensor.name in seen else _entry_fault(tensor):
            yield f"{quote(tensor.name)} {fault}"
        seen.add(tensor.name)


def _entry_fault(tensor: TensorInfo) -> str | None:
    if len(tensor.name.encode("utf-8", "surrogateescape")) > _LONGEST_NAME:
        return f"has a name of more than {_LONGEST_NAME} bytes"
    if len(tensor.dims) > _MOST_DIMENSIONS:
        return f"has {len(tensor.dims)} dimensions, and {_MOST_DIMENSIONS} is the most"
    if tensor.ggml_type not in BLOCK_SIZES:
        return f"has the type {tensor.ggml_type}, which is retired, newer or a fork's own"
    row, block = tensor.dims[0] if tensor.dims else 1, BLOCK_SIZES[tensor.ggml_type][0]
    return f"has rows of {row:,}, which its blocks of {block} do not fill" if row % block else None


def first_misplaced(header: Header) -> tuple[TensorInfo, int] | None:
    """The first tensor that does not follow the one before it, and the offset at which it would."""
    expected = 0
    for tensor in header.tensors:
        if tensor.offset != expected:
            return tensor, expected
        if (size := byte_size(tensor)) is None:
            break
        expected += size + -size % header.alignment
    return None


def gguf_tensors(artifact: Artifact) -> Iterator[StoredTensor]:
    for number, shard in enumerate(shards_of(artifact).found):
        if shard.blob is not None:
            start, file = shard.header.data_start, shard.file_name if number else ""
            yield from (_tensor(info, shard.blob, start + info.offset, file) for info in shard.header.tensors)


def _tensor(info: TensorInfo, blob: Blob, offset: int, file: str) -> StoredTensor:
    shape, kind = info.dims[::-1], info.ggml_type
    if kind in _FLOAT_TYPES:
        return float_tensor(info.name, shape, blob, offset, _FLOAT_TYPES[kind], file)
    type_name = _INTEGER_TYPES.get(kind, f"ggml {kind}")
    if kind in _INTEGER_TYPES or kind not in BLOCK_SIZES or not shape or shape[-1] % BLOCK_SIZES[kind][0]:
        return StoredTensor(info.name, shape, type_name, (), None, file)
    elements, size = BLOCK_SIZES[kind]
    plane = Plane(blob, offset, shape[-1] // elements * size)
    return StoredTensor(info.name, shape, type_name, (plane,), partial(from_ggml, kind), file)
