"""Locks files and folders against other tokcheck processes, and replaces them by renaming a temporary file."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tokcheck.fix.storage import disk
from tokcheck.model.errors import WriteError

PARTIAL_SUFFIX = ".tokcheck-partial"
_BUSY = "another tokcheck is writing it; try again when that has finished"
_LONGEST_NAME = 200


def partial_path(path: Path) -> Path:
    """The temporary name for `path`. It is always the same, so that the next run removes a killed run's leftover."""
    name = os.fsencode(path.name)
    stem = path.name if len(name) <= _LONGEST_NAME else hashlib.sha256(name).hexdigest()
    return path.with_name(f".{stem}{PARTIAL_SUFFIX}")


class LockedFiles(ExitStack):
    """Opens, replaces and removes files. Each stays locked until the `with` block ends."""

    def __init__(self) -> None:
        super().__init__()
        self._open: dict[Path, int] = {}
        self._locked_on_windows: set[Path] = set()
        self.callback(self._close_all)

    def lock(self, path: Path) -> None:
        if sys.platform == "win32":
            self._lock_on_windows(path)
        else:
            self.fd(path)

    def fd(self, path: Path, flags: int = 0) -> int:
        """Opens and locks `path`, only once: the kernel grants no lease on a file that has a second descriptor."""
        if path not in self._open:
            self._lock_on_windows(path)
            access = os.O_RDONLY if path.is_dir() or (not flags and not os.access(path, os.W_OK)) else os.O_RDWR
            fd = self._open[path] = os.open(path, access | flags | disk.BINARY, 0o666)
            # Another tokcheck may have renamed a new file into place between our open and our lock.
            if not disk.try_lock(fd) or not os.path.samestat(os.fstat(fd), os.stat(path)):
                self._close(path)
                raise WriteError(str(path), _BUSY)
        return self._open[path]

    @contextmanager
    def partial(self, path: Path, is_folder: bool = False) -> Iterator[Path]:
        """Creates an empty file or folder beside `path`, and removes it afterwards unless `move` has renamed it."""
        partial = partial_path(path)
        self.remove(partial)
        if is_folder:
            partial.mkdir()
            self.lock(partial)
        else:
            self.fd(partial, os.O_CREAT | os.O_EXCL)
        try:
            yield partial
        finally:
            with suppress(OSError, WriteError):
                self.remove(partial)

    def move(self, partial: Path, path: Path, durably: bool = True, replacing: bool = True) -> None:
        """Renames `partial` to `path`, keeping its lock. `durably` syncs the file before and the folder after."""
        if durably and partial in self._open:
            disk.sync(self._open[partial])
        if sys.platform == "win32":  # where an open file can be neither renamed nor replaced
            self._close(partial)
            self._close(path)
        if replacing:
            os.replace(partial, path)
        else:
            disk.rename_to_new(partial, path)
        self._close(path)
        if partial in self._open:
            self._open[path] = self._open.pop(partial)
        if durably:
            disk.sync_folder(path.parent)

    def remove(self, path: Path) -> None:
        if path.is_symlink():
            path.unlink()
        elif path.exists():
            self.lock(path)
            if sys.platform == "win32":
                self._close(path)
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        self._close(path)

    def _close_all(self) -> None:
        for path in list(self._open):
            self._close(path)

    def _close(self, path: Path) -> None:
        if path in self._open:
            os.close(self._open.pop(path))

    def _lock_on_windows(self, path: Path) -> None:
        """Windows has no flock, so a lock file stands in. The system deletes it when our process ends."""
        if sys.platform == "win32" and path not in self._locked_on_windows:
            lock = partial_path(path).with_suffix(".tokcheck-lock")
            try:
                self.enter_context(disk.opened(lock, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY))
            except FileExistsError:
                raise WriteError(str(path), _BUSY) from None
            self._locked_on_windows.add(path)


def inherit_access(old: Path, new: Path) -> None:
    """Gives a replacement the mode of the old file and, as far as we may, its owner and access lists."""
    status = old.stat()
    if sys.platform != "win32":
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)
    if sys.platform == "linux":
        with suppress(OSError):
            for name in os.listxattr(old):
                with suppress(OSError):
                    os.setxattr(new, name, os.getxattr(old, name))
    set_mode(new, status.st_mode)


def set_mode(path: Path, mode: int) -> None:
    # FAT and some network mounts have no modes.
    with suppress(OSError):
        os.chmod(path, stat.S_IMODE(mode))
