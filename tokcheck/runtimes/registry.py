"""Gives each artifact to the runtime that its users would load it with."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import EncodeError, UsageError
from tokcheck.model.memo import memoized
from tokcheck.runtimes.child.encoders import RemoteEncoder, runtime_name
from tokcheck.runtimes.child.worker import WorkerDiedError
from tokcheck.runtimes.llama2c import runtime as llama2c_runtime
from tokcheck.runtimes.llamacpp import runtime as gguf_runtime
from tokcheck.runtimes.llamacpp.log import as_logged
from tokcheck.runtimes.runtime import Encoder, Ids, Model, Setting
from tokcheck.runtimes.sentencepiece import runtime as sentencepiece_runtime
from tokcheck.runtimes.tiktoken import runtime as tiktoken_runtime
from tokcheck.runtimes.tokenizers import runtime as tokenizers_runtime
from tokcheck.runtimes.transformers import runtime as folder_runtime
from tokcheck.sources.local import unchanged_path

_RUNTIMES = {
    Format.GGUF: gguf_runtime.load,
    Format.TOKENIZER_JSON: tokenizers_runtime.load,
    Format.SENTENCEPIECE: sentencepiece_runtime.load,
    Format.TIKTOKEN: tiktoken_runtime.load,
    Format.LLAMA2C_TOKENIZER: llama2c_runtime.load_tokenizer,
    Format.LLAMA2C_MODEL: llama2c_runtime.load_model,
    Format.TEKKEN: tiktoken_runtime.load,
}

# The module that each engine imports, and the package that brings it.
ENGINES = {"llama.cpp": ("llama_cpp", "llama-cpp-python"), "transformers": ("transformers", "transformers")}
_MOST_ABORTS = 40


@memoized
def resolve(artifact: Artifact) -> Model:
    if artifact.format is Format.FOLDER:
        return folder_runtime.load(artifact, resolve(artifact.main))
    if artifact.logged:
        return as_logged(gguf_runtime.load(artifact), artifact.logged)
    return _RUNTIMES[artifact.format](artifact)


def engine_names(names: str | Iterable[str]) -> frozenset[str]:
    chosen = frozenset([names] if isinstance(names, str) else names)
    for name in chosen:
        if name not in ENGINES:
            raise UsageError(f"there is no engine named {name!r}; choose llama.cpp or transformers")
        module, package = ENGINES[name]
        if find_spec(module) is None:
            raise UsageError(f"the {name} engine is not installed; run `pip install {package}`")
    return chosen


def with_real_engine(model: Model, names: Collection[str]) -> Model:
    """Edits made in memory are still tried on our own model, since a library loads only files."""
    artifact = model.artifact
    name = {Format.GGUF: "llama.cpp", Format.FOLDER: "transformers"}.get(artifact.format)
    if name is None or name not in names:
        return model
    path = unchanged_path(artifact.source)
    if path is None:
        raise UsageError(f"{model.path}: the {name} engine needs a file on this computer")
    module, package = ENGINES[name]
    runtime = runtime_name(package)
    # A pipeline of its own keeps two models from being called identical on our word alone.
    real = replace(model, runtime=runtime, pipeline=replace(model.pipeline, rest=(runtime, model.path)), refusals=())
    if name == "transformers":
        engine = RemoteEncoder(name, module, "tokcheck.runtimes.child.libraries:Transformers", str(path))
        return replace(real, make_encoder=lambda: engine)
    llama = RemoteEncoder(name, module, "tokcheck.runtimes.child.libraries:LlamaCpp", os.fsencode(path))
    with suppress(EncodeError):
        known = model.stops or {}
        stops = {i: known.get(i, Setting(i, model.locate("tokens"), "name")) for i in llama.ask("stops")}
        return replace(real, make_encoder=lambda: _SurvivingAborts(llama), stops=stops)
    return replace(real, make_encoder=lambda: llama, refusals=model.refusals)


class _SurvivingAborts:
    """llama.cpp aborts on a text that it cannot encode. Halving the batch finds that text and saves the rest."""

    def __init__(self, inner: Encoder) -> None:
        self._inner, self._aborts = inner, 0

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        try:
            return self._inner.encode_many(texts, add_special)
        except WorkerDiedError as error:
            self._aborts += 1
            if error.timed_out or self._aborts > _MOST_ABORTS:
                raise
        if len(texts) <= 1:
            return [None] * len(texts)
        half = len(texts) // 2
        return self.encode_many(texts[:half], add_special) + self.encode_many(texts[half:], add_special)
