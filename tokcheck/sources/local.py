"""Files and folders on this computer."""

from __future__ import annotations

import os
import stat
from functools import partial
from pathlib import Path

from tokcheck.model.blob import Blob, Folder
from tokcheck.model.errors import ReadError

_SUBFOLDERS = ("additional_chat_templates",)


def describe_os_error(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "no such file or folder"
    return (getattr(error, "strerror", None) or str(error)).lower()


class FileBlob(Blob):
    local_path: Path

    def __init__(self, path: str) -> None:
        self.name, self.local_path = path, Path(path)
        try:
            status = os.stat(path)
        except (OSError, ValueError) as error:
            dangling = isinstance(error, FileNotFoundError) and os.path.islink(path)
            cause = "a symbolic link whose target is missing" if dangling else describe_os_error(error)
            raise ReadError(path, cause) from error
        if not stat.S_ISREG(status.st_mode):
            raise ReadError(path, "not a regular file")
        self.size = status.st_size

    def read(self, offset: int, length: int) -> bytes:
        if offset >= self.size:
            return b""
        try:
            with self.local_path.open("rb") as file:
                file.seek(offset)
                return file.read(min(length, self.size - offset))
        except OSError as error:
            raise ReadError(self.name, describe_os_error(error)) from error

    def sibling(self, file_name: str) -> Blob | None:
        path = self.local_path.with_name(file_name)
        return FileBlob(str(path)) if path.is_file() else None


def open_local(path: str) -> Blob | Folder:
    if not os.path.isdir(path):
        return FileBlob(path)
    try:
        names = _file_names(path)
        for subfolder in _SUBFOLDERS:
            if os.path.isdir(inner := os.path.join(path, subfolder)):
                names += [f"{subfolder}/{name}" for name in _file_names(inner)]
    except OSError as error:
        raise ReadError(path, describe_os_error(error)) from error
    return Folder(path, {name: partial(FileBlob, os.path.join(path, name)) for name in names}, Path(path))


def _file_names(folder: str) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if not entry.is_dir())
