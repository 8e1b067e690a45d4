"""Recognises a model whose in-place fix was interrupted, and finds its undo file."""

from __future__ import annotations

import os
from pathlib import Path

from tokcheck.model.blob import Blob, Folder
from tokcheck.model.display import shell_path
from tokcheck.model.errors import ReadError

SPOILED_MAGIC = b"UNDO"  # replaces `GGUF` during a write, so that no runtime loads half a header
FOLDER_MARKER = ".tokcheck-writing"
UNDO_SUFFIX = ".tokcheck-undo"


def undo_path(path: Path) -> Path:
    """The undo file lies beside the model. For a folder whose parent is read-only, it lies inside the folder."""
    real = Path(os.path.realpath(path))
    beside, inside = real.parent / (real.name + UNDO_SUFFIX), real / UNDO_SUFFIX
    if not os.path.isdir(real) or os.path.exists(beside):
        return beside
    return inside if os.path.exists(inside) or not os.access(real.parent, os.W_OK) else beside


def refuse_interrupted_file(blob: Blob, head: bytes) -> None:
    if head.startswith(SPOILED_MAGIC) and head[4:8] in (b"\2\0\0\0", b"\3\0\0\0"):
        raise ReadError(blob.name, _advice(blob, "convert or download the model again"))


def refuse_interrupted_folder(folder: Folder) -> None:
    if FOLDER_MARKER not in folder.files:
        return
    # The marker of an in-place fix is empty. That of a folder which is being filled lists the files that are coming.
    if folder.open(FOLDER_MARKER).size:
        cause = "half-written: a copy or an export into it was interrupted or is still running"
        raise ReadError(folder.name, f"{cause}; run that command again")
    last_resort = f"delete {FOLDER_MARKER} from the folder and check it again: each file in it is whole"
    raise ReadError(folder.name, _advice(folder, last_resort))


def _advice(source: Blob | Folder, last_resort: str) -> str:
    advice = f"half-written: a fix was interrupted or is still running; run `tokcheck undo {shell_path(source.name)}`"
    if source.local_path is None or os.path.exists(journal := undo_path(source.local_path)):
        return advice
    return f"{advice} once its undo file is back at {journal}; if that is lost, {last_resort}"
