"""Gives each artifact to the runtime that its users would load it with."""

from __future__ import annotations

from tokcheck.model.artifact import Artifact, Format
from tokcheck.runtimes.llama2c import runtime as llama2c_runtime
from tokcheck.runtimes.llamacpp import runtime as gguf_runtime
from tokcheck.runtimes.llamacpp.log import as_logged
from tokcheck.runtimes.runtime import Loaded
from tokcheck.runtimes.sentencepiece import runtime as sentencepiece_runtime
from tokcheck.runtimes.tiktoken import runtime as tiktoken_runtime
from tokcheck.runtimes.tokenizers import runtime as tokenizers_runtime
from tokcheck.runtimes.transformers import runtime as folder_runtime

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
