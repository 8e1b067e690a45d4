"""Picks the module that reads a format's model settings."""

from __future__ import annotations

from collections.abc import Callable

from tokcheck.model.artifact import Artifact, Format
from tokcheck.runtimes.llamacpp.config import gguf_config
from tokcheck.runtimes.model_config.from_llama2c import llama2c_config
from tokcheck.runtimes.network.config import ModelConfig
from tokcheck.runtimes.runtime import Loaded
from tokcheck.runtimes.transformers.config import folder_config

_BUILDERS: dict[Format, Callable[[Artifact], ModelConfig | None]] = {
    Format.GGUF: gguf_config,
    Format.LLAMA2C_MODEL: llama2c_config,
    Format.FOLDER: folder_config,
}


def model_config(model: Loaded) -> ModelConfig | None:
    """None for an artifact that says nothing about a model, such as a lone tokenizer file."""
    artifact = model.artifact
    if "model_config" not in artifact.derived:
        build = _BUILDERS.get(artifact.format)
        artifact.derived["model_config"] = build(artifact) if build else None
    config: ModelConfig | None = artifact.derived["model_config"]
    return config
