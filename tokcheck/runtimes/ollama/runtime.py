"""Ollama encodes as llama.cpp does. Its Go templates are read by the rules about them, but not rendered."""

from __future__ import annotations

from collections.abc import Sequence

from tokcheck.model.artifact import Artifact
from tokcheck.runtimes.llamacpp.runtime import LlamaCpp
from tokcheck.runtimes.runtime import Model


class Ollama(LlamaCpp):
    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return super().accepts(artifact) and artifact.modelfile is not None

    def stop_strings(self, model: Model) -> Sequence[str]:
        modelfile = model.artifact.modelfile
        return modelfile.stops if modelfile else ()
