"""A model's tensors by stored name, with its edits applied. Nothing but headers is read until a row is asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.tensor_edit import SetValues
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.runtime import Loaded
from tokcheck.runtimes.transformers.tensors import folder_tensors
from tokcheck.runtimes.weights.in_gguf import gguf_tensors
from tokcheck.runtimes.weights.in_llama2c import llama2c_tensors
from tokcheck.runtimes.weights.layouts import vector_in_memory

__all__ = ["StoredTensor", "tensors_in", "tensors_of"]

_BUILDERS: dict[Format, Callable[[Artifact], Iterable[StoredTensor]]] = {
    Format.GGUF: gguf_tensors,
    Format.LLAMA2C_MODEL: llama2c_tensors,
    Format.FOLDER: folder_tensors,
}


def tensors_of(model: Loaded) -> Mapping[str, StoredTensor]:
    """Empty when there is no tensor data."""
    return tensors_in(model.artifact)


def tensors_in(artifact: Artifact) -> Mapping[str, StoredTensor]:
    if "tensors" not in artifact.derived:
        build = _BUILDERS.get(artifact.format)
        found = {tensor.name: tensor for tensor in build(artifact)} if build else {}
        for name, change in artifact.tensor_edits:
            if isinstance(change, SetValues):
                found[name] = vector_in_memory(name, change.values)
            else:
                found[name] = replace(found[name], changes=(*found[name].changes, change))
        artifact.derived["tensors"] = found
    tensors: Mapping[str, StoredTensor] = artifact.derived["tensors"]
    return tensors
