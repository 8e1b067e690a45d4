"""Picks the module that reads a format's model settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.memo import memoized
from tokcheck.model.tensor_edit import SetValues
from tokcheck.runtimes.llama2c.runtime import llama2c_config, llama2c_tensors
from tokcheck.runtimes.llamacpp.config import gguf_config
from tokcheck.runtimes.llamacpp.container import gguf_tensors
from tokcheck.runtimes.network.config import ModelConfig
from tokcheck.runtimes.network.tensors import StoredTensor, vector_in_memory
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.config import folder_config
from tokcheck.runtimes.transformers.tensors import folder_tensors

_CONFIGS: dict[Format, Callable[[Artifact], ModelConfig | None]] = {
    Format.GGUF: gguf_config,
    Format.LLAMA2C_MODEL: llama2c_config,
    Format.FOLDER: folder_config,
}

__all__ = ["StoredTensor", "tensors_in", "tensors_of"]

_BUILDERS: dict[Format, Callable[[Artifact], Iterable[StoredTensor]]] = {
    Format.GGUF: gguf_tensors,
    Format.LLAMA2C_MODEL: llama2c_tensors,
    Format.FOLDER: folder_tensors,
}


@memoized
def model_config(model: Model) -> ModelConfig | None:
    """None for an artifact that says nothing about a model, such as a lone tokenizer file."""
    build = _CONFIGS.get(model.artifact.format)
    return build(model.artifact) if build else None


def tensors_of(model: Model) -> Mapping[str, StoredTensor]:
    """Empty when there is no tensor data."""
    return tensors_in(model.artifact)


@memoized
def tensors_in(artifact: Artifact) -> Mapping[str, StoredTensor]:
    build = _BUILDERS.get(artifact.format)
    found = {tensor.name: tensor for tensor in build(artifact)} if build else {}
    for name, change in artifact.tensor_edits:
        if isinstance(change, SetValues):
            found[name] = vector_in_memory(name, change.values)
        else:
            found[name] = replace(found[name], changes=(*found[name].changes, change))
    return found
