"""Finds the models under a folder, at any depth. Ollama's store and the Hub's cache are such folders too."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from tokcheck.model.report import WHOLE_FILE, Failure, Skip
from tokcheck.readers.adapter import ADAPTER_CONFIG
from tokcheck.readers.folder import CONFIG
from tokcheck.sources import ollama_store
from tokcheck.sources.local import describe_os_error

# Stricter than the folder reader, since nobody named this folder: a `.model` or a vocab.txt can be anything.
_TOKENIZER_FILE = re.compile(
    r"(?i)(tokenizer|tokenizer_config|tekken)\.json|(tokenizer|spiece|sentencepiece\.bpe)\.model(\.v.*)?|.*\.tiktoken"
)
_TOKENIZER_PAIRS = ({"vocab.json", "merges.txt"}, {"vocab.txt", "config.json"})
# The Hub's cache keeps empty files named like a model's in `.no_exist`.
_NOT_ENTERED = re.compile(r"\.git|\.locks|\.no_exist|__pycache__|node_modules|site-packages|(datasets|spaces)--.*")
_WEIGHTS = re.compile(r"(?i).*\.(safetensors|onnx)|pytorch_model.*\.bin")


def names_a_tokenizer(files: Collection[str]) -> bool:
    return any(map(_TOKENIZER_FILE.fullmatch, files)) or any(pair.issubset(files) for pair in _TOKENIZER_PAIRS)


class Tree:
    """It follows links, and enters each folder once. What it cannot look into is kept, to be reported."""

    def __init__(self) -> None:
        self.skipped: list[Skip] = []
        self.errors: list[Failure] = []
        self._entered: set[str] = set()

    def models_under(self, root: str) -> Iterator[str]:
        waiting = [root]
        while waiting:
            folder = waiting.pop()
            if (real := os.path.realpath(folder)) in self._entered:
                continue
            self._entered.add(real)
            try:
                with os.scandir(folder) as entries:
                    paths = {entry.name: entry.path for entry in sorted(entries, key=lambda entry: entry.name)}
            except OSError as error:
                self.errors.append(Failure(path=folder, message=describe_os_error(error)))
                continue
            if ollama_store.is_store(folder):
                yield from _stored_models(folder)
                del paths["manifests"], paths["blobs"]
            folders = {name: path for name, path in paths.items() if os.path.isdir(path)}
            yield from self._models_in(folder, {name: path for name, path in paths.items() if name not in folders})
            # A folder is better known by its own path than by a link's, so links come last.
            entered = [path for name, path in folders.items() if not _NOT_ENTERED.fullmatch(name)]
            waiting = [
                *filter(os.path.islink, entered),
                *waiting,
                *(it for it in entered[::-1] if not os.path.islink(it)),
            ]

    def _models_in(self, folder: str, files: dict[str, str]) -> Iterator[str]:
        if names_a_tokenizer(files) or ADAPTER_CONFIG in files:
            yield folder
        elif CONFIG in files and any(map(_WEIGHTS.fullmatch, files)):
            self.skipped.append(Skip(rule=WHOLE_FILE, path=folder, reason="it has weights, and no tokenizer"))
        yield from (path for name, path in files.items() if name.lower().endswith(".gguf") and not name.startswith("."))


def _stored_models(store: str) -> Iterator[str]:
    manifests = sorted(Path(store).glob("manifests/*/*/*/*"))
    return (ollama_store.name_of(path) for path in manifests if not path.name.startswith("."))
