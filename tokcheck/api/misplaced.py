"""Recognises a training set, a chat template or an Ollama name where a model should be, and names the right command."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokcheck.api.trees import names_a_tokenizer
from tokcheck.model.display import shell_path, shell_word
from tokcheck.model.errors import FileError, ReadError
from tokcheck.readers.ollama import is_modelfile
from tokcheck.readers.text import HEAD_BYTES, encoding_of
from tokcheck.sources import ollama_store

_JINJA = re.compile(r"\{%[-+]?\s*(?:for|if|set|macro)\b")
_GO_TEMPLATE = re.compile(r"\{\{-?[^{}]*\.(?:Prompt|Messages|System)\b")
_FILES_TRIED = 20


@contextmanager
def suggesting_the_command(source: object, named_with: object = None) -> Iterator[None]:
    """`named_with` is another input of the command, and so probably the model."""
    try:
        yield
    except FileError as error:
        has_model = isinstance(named_with, str | os.PathLike) and named_with != source
        model = shell_path(named_with) if has_model else "MODEL"
        if isinstance(source, str | os.PathLike) and (meant := _what_was_meant(os.fsdecode(source), model)):
            raise ReadError(os.fsdecode(source), meant) from error
        raise


def _what_was_meant(name: str, model: str) -> str | None:
    if not os.path.exists(name):
        return _as_ollama_model(name)
    with suppress(OSError):
        if template := _as_template(Path(name), model):
            return template
        if _is_training_set(Path(name)):
            return f"it is a training set, and no model; run `tokcheck check {model} --data {shell_path(name)}`"
    return None


def _as_ollama_model(name: str) -> str | None:
    command = f"run `tokcheck check {shell_word(ollama_store.PREFIX + name)}`"
    if name.startswith(ollama_store.PREFIX) or not ollama_store.is_model_name(name):
        return None
    with suppress(FileError):
        ollama_store.manifest_of(name)
        return f"no such file, but Ollama has a model of that name; {command}"
    return f"no such file or folder; if it is an Ollama model, {command}" if ":" in name and "/" not in name else None


def _as_template(path: Path, model: str) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    text = head.decode(encoding_of(head), "ignore")
    if re.match(r'\s*[\[{]\s*["{\[]\s*"?\w+"', text) or "\0" in text or is_modelfile(text):
        return None  # a template may stand inside JSON, a Modelfile or a damaged model
    if _JINJA.search(text) and model == "MODEL" and names_a_tokenizer(os.listdir(path.parent)):
        return f"it is a chat template, which is checked with its model; run `tokcheck check {shell_path(path.parent)}`"
    if _JINJA.search(text):
        assignment = shell_word(f"chat_template=@{path}")
        return f"it is a chat template, and no model; to try it in one, run `tokcheck set {model} {assignment}`"
    if _GO_TEMPLATE.search(text):
        return "it is an Ollama template; put it into a Modelfile's TEMPLATE, and run `tokcheck check Modelfile`"
    return None


def _is_training_set(path: Path) -> bool:
    from tokcheck.fix.storage.contents import TRAINING_SET, contents_of

    files = sorted(path.iterdir())[:_FILES_TRIED] if path.is_dir() else [path]
    if path.is_dir() and names_a_tokenizer([file.name for file in files]):
        return False
    return any(file.is_file() and contents_of(file) is TRAINING_SET for file in files)
