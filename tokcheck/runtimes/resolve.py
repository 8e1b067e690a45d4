"""Gives each artifact to the runtime that its users would load it with."""

from __future__ import annotations

from tokcheck.model.artifact import Artifact, Format
from tokcheck.runtimes import (
    folder_runtime,
    gguf_runtime,
    llama2c_runtime,
    sentencepiece_runtime,
    tiktoken_runtime,
    tokenizers_runtime,
)
from tokcheck.runtimes.loaded import Loaded
from tokcheck.runtimes.log_runtime import as_logged

_RUNTIMES = {
    Format.GGUF: gguf_runtime.load,
    Format.TOKENIZER_JSON: tokenizers_runtime.load,
    Format.SENTENCEPIECE: sentencepiece_runtime.load,
    Format.TIKTOKEN: tiktoken_runtime.load,
    Format.LLAMA2C_TOKENIZER: llama2c_runtime.load_tokenizer,
    Format.LLAMA2C_MODEL: llama2c_runtime.load_model,
    Format.TEKKEN: tiktoken_runtime.load,
}


def resolve(artifact: Artifact) -> Loaded:
    if "loaded" not in artifact.derived:
        if artifact.format is Format.FOLDER:
            artifact.derived["loaded"] = folder_runtime.load(artifact, resolve(artifact.main))
        elif artifact.logged:
            artifact.derived["loaded"] = as_logged(gguf_runtime.load(artifact), artifact.logged)
        else:
            artifact.derived["loaded"] = _RUNTIMES[artifact.format](artifact)
    loaded: Loaded = artifact.derived["loaded"]
    return loaded
