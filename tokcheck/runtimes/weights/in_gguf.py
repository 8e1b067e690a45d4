"""The tensors of a GGUF and its other shards."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob
from tokcheck.model.gguf import TensorInfo
from tokcheck.readers.gguf_shards import shards_of
from tokcheck.runtimes.llamacpp.container import BLOCK_SIZES
from tokcheck.runtimes.network.decoding import from_ggml
from tokcheck.runtimes.network.tensors import Plane, StoredTensor
from tokcheck.runtimes.weights.layouts import float_tensor

_FLOAT_TYPES = {0: "F32", 1: "F16", 28: "F64", 30: "BF16"}
_INTEGER_TYPES = {24: "I8", 25: "I16", 26: "I32", 27: "I64"}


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
