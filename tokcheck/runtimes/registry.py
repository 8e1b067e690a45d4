"""Gives each artifact to the runtime that its users would run it with."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Iterable
from functools import cache
from importlib.util import find_spec

from tokcheck.model.artifact import Artifact
from tokcheck.model.errors import UsageError
from tokcheck.model.memo import memoized
from tokcheck.runtimes.runtime import Model, Runtime
from tokcheck.sources.local import unchanged_path

# The first that accepts an artifact gets it. They are imported by name, because a folder's runtime asks this module
# for the runtime of its tokenizer file.
_BUILT_IN = (
    "peft.runtime:Peft",
    "peft.runtime:BareAdapter",
    "llamacpp.log:LoadLog",
    "ollama.runtime:Ollama",
    "llamacpp.runtime:LlamaCpp",
    "transformers.runtime:Transformers",
    "tokenizers.runtime:Tokenizers",
    "sentencepiece.runtime:SentencePiece",
    "tiktoken.runtime:Tiktoken",
    "llama2c.runtime:Llama2c",
    "servers.runtime:Served",
    "ports.runtime:Ported",
)
# Runtimes from outside this package. They are asked first.
REGISTERED: list[type[Runtime]] = []


@cache
def _built_in() -> list[type[Runtime]]:
    places = (entry.split(":") for entry in _BUILT_IN)
    return [getattr(importlib.import_module(f"tokcheck.runtimes.{module}"), name) for module, name in places]


def all_runtimes() -> list[type[Runtime]]:
    return [*REGISTERED, *_built_in()]


def open_named(name: str) -> Artifact | None:
    """Asks each runtime to open a name that is not a file, such as a server's address."""
    return next(filter(None, (runtime.open(name) for runtime in all_runtimes())), None)


@memoized
def resolve(artifact: Artifact) -> Model:
    return next(runtime for runtime in all_runtimes() if runtime.accepts(artifact)).load(artifact)


def engine_names(names: str | Iterable[str]) -> frozenset[str]:
    """Validates the values of `--engine`. Raises `UsageError` for one that is unknown or not installed."""
    chosen = frozenset([names] if isinstance(names, str) else names)
    libraries = {library.name: library for runtime in all_runtimes() if (library := runtime.real_library)}
    for name in chosen:
        if name not in libraries:
            raise UsageError(f"there is no engine named {name!r}; choose {' or '.join(libraries)}")
        if find_spec(libraries[name].module) is None:
            raise UsageError(f"the {name} engine is not installed; run `pip install {libraries[name].package}`")
    return chosen


def with_real_engine(model: Model, names: Collection[str]) -> Model:
    """Lets the real library encode, if `--engine` names it. It loads only files, so edited copies do not use it."""
    library = model.runtime.real_library
    if library is None or library.name not in names:
        return model
    if (path := unchanged_path(model.artifact.source)) is None:
        raise UsageError(f"{model.path}: the {library.name} engine needs a file on this computer")
    return model.runtime.run_for_real(model, str(path))
