"""Where a suggested `tokcheck fix` writes. Each function gives the words for a shell."""

from __future__ import annotations

import os
import re
from itertools import count
from pathlib import Path

from tokcheck.compare.ledger import Ledger
from tokcheck.fix.storage import refusals
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import shell_path
from tokcheck.model.edit import Edit
from tokcheck.model.errors import WriteError
from tokcheck.model.ollama import RENDERER, TEMPLATE
from tokcheck.model.tensor_edit import TENSOR_SETTINGS
from tokcheck.readers.compression import without_codec
from tokcheck.readers.data_file import kind_named_by
from tokcheck.readers.gguf_shards import shard_count


def for_model(model: Artifact, ledger: Ledger) -> tuple[str, ...]:
    """In place wherever that works, since it copies no weights and can be undone. Empty if nothing can be written."""
    local = model.source.local_path if model.source and not model.logged else None
    if local is None:
        return ()
    edits = [edit for entry in ledger.entries if entry.severity != "note" for edit in entry.edits]
    name = Path(os.path.abspath(local)).name
    if model.modelfile is not None:
        name = re.sub(r"[^\w.-]+", "-", os.path.basename(model.path)).removesuffix(".Modelfile")
        name = "fixed" if name == "Modelfile" else f"{name}-fixed"
        return _unused(Path(), name, ".Modelfile" if all(map(_is_in_modelfile, edits)) else ".gguf")
    is_writable = _is_writable(local)
    if is_writable and not any(edit.setting in TENSOR_SETTINGS for edit in edits):
        return ("--in-place",)
    is_folder = model.format is Format.FOLDER or (model.format is Format.GGUF and shard_count(model.content) > 1)
    stem, suffix = (name, "") if model.format is Format.FOLDER else os.path.splitext(name)
    folder = Path(os.path.relpath(local), os.pardir) if is_writable else Path()
    return _unused(Path(os.path.normpath(folder)), f"{stem}-fixed", "" if is_folder else suffix)


def for_data(path: str, earlier_copy: str | None = None) -> tuple[str, ...]:
    """A table cannot hold lists as a trainer needs them, so its copy is JSON Lines."""
    source = Path(os.path.normpath(path))
    if source.is_dir():
        return _unused(Path(os.path.normpath(source / os.pardir)), f"{source.resolve().name}-clean", "")
    if earlier_copy:
        return "-o", shell_path(earlier_copy)
    stem = Path(without_codec(source.name)).stem
    suffix = ".jsonl" if kind_named_by(source.name) in ("CSV", "TSV") else source.name.removeprefix(stem)
    return _unused(source.parent if _is_writable(source.parent) else Path(), f"{stem}-clean", suffix)


def _is_in_modelfile(edit: Edit) -> bool:
    return edit.setting == "modelfile" or (edit.setting == "template" and edit.key in (TEMPLATE, RENDERER))


def _is_writable(path: Path) -> bool:
    try:
        refusals.refuse_store(path)
        refusals.refuse_read_only(refusals.real(path))
    except WriteError:
        return False
    return True


def _unused(folder: Path, stem: str, suffix: str) -> tuple[str, ...]:
    names = (folder / f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in count(1))
    return "-o", shell_path(next(name for name in names if not os.path.lexists(name)))
