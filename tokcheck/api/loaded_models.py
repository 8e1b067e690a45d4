"""Joins a loaded transformers model with its tokenizer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tokcheck.model.blob import Blob, Folder
from tokcheck.model.errors import FileError, UsageError
from tokcheck.model.run import Run
from tokcheck.readers.live import files_of_tokenizer, is_transformers_tokenizer
from tokcheck.readers.live_model import files_of_model, is_transformers_model
from tokcheck.sources.names import open_source

_TOKENIZER_PREFIXES = (
    "tokenizer",
    "special_tokens",
    "added_tokens",
    "chat_template",
    "additional_chat",
    "vocab.",
    "merges.",
)


def paired(sources: Sequence[object]) -> Sequence[object]:
    """`check(model, tokenizer)` names one model."""
    return [tuple(sources)] if _is_pair(sources) else sources


def as_folder(source: object, run: Run) -> Folder | None:
    """Takes a model, or a model and its tokenizer as a tuple. Anything else gives None."""
    if isinstance(source, tuple) and _is_pair(source):
        model, files = source[0], files_of_tokenizer(source[1])
    elif is_transformers_model(source):
        model, files = source, _stored_tokenizer(source, run)
    else:
        return None
    return Folder(f"<{type(model).__name__}>", files | files_of_model(model))


def _is_pair(sources: Sequence[object]) -> bool:
    return len(sources) == 2 and is_transformers_model(sources[0]) and is_transformers_tokenizer(sources[1])


def _stored_tokenizer(model: Any, run: Run) -> dict[str, Callable[[], Blob]]:
    """A model holds no tokenizer, so it is read from where the model was loaded."""
    try:
        origin = open_source(name, run) if (name := str(model.config.name_or_path)) else None
    except FileError:
        origin = None
    stored = origin.files if isinstance(origin, Folder) else {}
    files = {name: it for name, it in stored.items() if name.startswith(_TOKENIZER_PREFIXES) or name.endswith(".model")}
    if not files:
        raise UsageError("no tokenizer lies where this model was loaded from; call tokcheck.check(model, tokenizer)")
    return files
