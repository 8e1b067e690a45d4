"""Files and folders on this computer."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tokcheck.model.blob import FOREIGN_WEIGHTS, FOREIGN_WEIGHTS_FOLDERS, Blob, Folder
from tokcheck.model.errors import ChangedError, ReadError

_SUBFOLDERS = ("additional_chat_templates", "1_Pooling", "2_Pooling")


def describe_os_error(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "no such file or folder"
    return (getattr(error, "strerror", None) or str(error)).lower()


class FileBlob(Blob):
    """A local file. Reading raises if the file has changed since it was opened, and `chdir` does not affect it."""

    local_path: Path

    def __init__(self, path: str) -> None:
        self.name, self.local_path = path, Path(path)
        try:
            status = os.stat(path)
            self.absolute_path = self.local_path.absolute()
        except (OSError, ValueError) as error:
            dangling = isinstance(error, FileNotFoundError) and os.path.islink(path)
            cause = "a symbolic link whose target is missing" if dangling else describe_os_error(error)
            # The system's own error repeats the name, which may be a mistyped address with a password.
            raise ReadError(path, cause) from None
        if not stat.S_ISREG(status.st_mode):
            raise ReadError(path, "not a regular file")
        self.size, self._version = status.st_size, _version(status)
        self._whole: bytes | None = None
        self._siblings: dict[str, FileBlob] = {}

    def read(self, offset: int, length: int) -> bytes:
        """A file that has been read whole is kept, so that a library can be given the very bytes that were parsed."""
        if self._whole is not None:
            return self._whole[offset : offset + length]
        if offset >= self.size:
            return b""
        try:
            with self.unchanged_path().open("rb") as file:
                file.seek(offset)
                data = file.read(min(length, self.size - offset))
        except OSError as error:
            raise ReadError(self.name, describe_os_error(error)) from error
        if len(data) == self.size:
            self._whole = data
        return data

    def unchanged_path(self) -> Path:
        with suppress(FileNotFoundError, NotADirectoryError):
            if _version(os.stat(self.absolute_path)) == self._version:
                return self.absolute_path
        raise ChangedError(self.name, "it was changed or removed after tokcheck had opened it")

    def neighbours(self) -> list[str] | None:
        with suppress(OSError):
            return _file_names(str(self.absolute_path.parent))
        return None

    def sibling(self, file_name: str) -> Blob | None:
        if file_name not in self._siblings and (path := self.absolute_path.with_name(file_name)).is_file():
            blob = FileBlob(str(path))
            blob.local_path = self.local_path.with_name(file_name)
            blob.name = str(blob.local_path)
            self._siblings[file_name] = blob
        return self._siblings.get(file_name)


def _version(status: os.stat_result) -> tuple[int, int]:
    """Leaves out the inode number, which some network file systems do not keep stable."""
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class LocalFolder(Folder):
    absolute_path: Path = field(kw_only=True)

    def unchanged_path(self) -> Path:
        for name in self.files:
            with suppress(ReadError):
                unchanged_path(self.open(name))
        return self.absolute_path


def unchanged_path(source: Blob | Folder | None) -> Path | None:
    """Where another program finds `source`, if it is on this computer. Raises `ChangedError` if it has changed."""
    return source.unchanged_path() if isinstance(source, FileBlob | LocalFolder) else None


def open_local(path: str) -> Blob | Folder:
    if not os.path.isdir(path):
        return FileBlob(path)
    try:
        names = _file_names(path)
        for subfolder in _SUBFOLDERS:
            names += _names_in_subfolder(path, subfolder)
        for subfolder in FOREIGN_WEIGHTS_FOLDERS:
            names += filter(FOREIGN_WEIGHTS.fullmatch, _names_in_subfolder(path, subfolder))
    except OSError as error:
        raise ReadError(path, describe_os_error(error)) from error
    files = {name: partial(_blob_or_raise, _blob_or_error(os.path.join(path, name))) for name in names}
    return LocalFolder(path, files, Path(path), absolute_path=Path(path).absolute())


def _blob_or_error(path: str) -> FileBlob | ReadError:
    """Each file's version is noted when the folder is listed. A bad file raises only when it is opened."""
    try:
        return FileBlob(path)
    except ReadError as error:
        return error


def _blob_or_raise(found: FileBlob | ReadError) -> Blob:
    if isinstance(found, ReadError):
        raise found
    return found


def _names_in_subfolder(folder: str, subfolder: str) -> list[str]:
    path = os.path.join(folder, subfolder)
    return [f"{subfolder}/{name}" for name in _file_names(path)] if os.path.isdir(path) else []


def _file_names(folder: str) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if not entry.is_dir())
