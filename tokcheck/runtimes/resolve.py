"""Gives each artifact to the runtime that its users would load it with."""

from __future__ import annotations

from tokcheck.model.artifact import Artifact, Format
from tokcheck.runtimes import folder_runtime, gguf_runtime, sentencepiece_runtime, tokenizers_runtime
from tokcheck.runtimes.loaded import Loaded

_RUNTIMES = {
    Format.GGUF: gguf_runtime.load,
    Format.TOKENIZER_JSON: tokenizers_runtime.load,
    Format.SENTENCEPIECE: sentencepiece_runtime.load,
}


def resolve(artifact: Artifact) -> Loaded:
    if artifact.format is Format.FOLDER:
        return folder_runtime.load(artifact, resolve(artifact.main))
    return _RUNTIMES[artifact.format](artifact)
