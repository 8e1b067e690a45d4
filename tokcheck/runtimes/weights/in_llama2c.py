"""The tensors of a llama2.c model, under GGUF's names."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.weights.layouts import float_tensor, scaled_int8_tensor


def llama2c_tensors(artifact: Artifact) -> Iterator[StoredTensor]:
    blob = artifact.source
    assert isinstance(blob, Blob)
    for placed in artifact.content.tensors():
        if placed.name == "rope.weight":
            continue
        if placed.group_size:
            yield scaled_int8_tensor(placed.name, placed.shape, blob, placed.offset, placed.group_size)
        else:
            yield float_tensor(placed.name, placed.shape, blob, placed.offset)
