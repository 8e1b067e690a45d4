"""Finds the models that the changed files of a commit belong to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from tokcheck.api.release import expand
from tokcheck.api.trees import names_a_tokenizer
from tokcheck.model.blob import Folder
from tokcheck.model.errors import FileError
from tokcheck.model.run import Run
from tokcheck.readers.folder import TEMPLATE_FOLDER
from tokcheck.readers.gguf_purpose import holds_accessory
from tokcheck.sources.local import FileBlob, open_local

_SHARD_NUMBER = re.compile(r"(?i)-\d{5}(?=-of-\d{5}\.gguf$)")


def models_of(files: Iterable[str]) -> list[str]:
    """Lists each model once. A file with no tokenizer beside it belongs to no model, nor does a draft or projector."""
    paths = [os.path.normpath(file) for file in files]
    ggufs = [path for path in paths if path.lower().endswith(".gguf")]
    folders = list(filter(_is_model, dict.fromkeys(_folder_of(path) for path in paths if path not in ggufs)))
    # The check of a folder may include its quants, which are then not listed again.
    covered = {os.path.normpath(item) for item in expand(folders, Run()) if isinstance(item, str)}
    others = [path for path in dict.fromkeys(map(_first_shard, ggufs)) if path not in covered]
    # Drafts and projectors are kept if there is also a model to check, so that the report lists them as skipped.
    return [*folders, *others] if folders or not all(map(_is_accessory, others)) else []


def _is_accessory(path: str) -> bool:
    try:
        return holds_accessory(FileBlob(path))
    except FileError:
        return False  # the check reports it


def _folder_of(path: str) -> str:
    folder = os.path.dirname(path)
    is_template = os.path.basename(folder) == TEMPLATE_FOLDER.rstrip("/")
    return (os.path.dirname(folder) if is_template else folder) or "."


def _is_model(path: str) -> bool:
    folder = open_local(path)
    return isinstance(folder, Folder) and names_a_tokenizer(folder.files)


def _first_shard(path: str) -> str:
    first = _SHARD_NUMBER.sub("-00001", path)
    return first if os.path.exists(first) else path
