"""The system calls of the writer: reading, writing, copying, renaming, syncing, locks, leases and inserting blocks."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tokcheck.model.errors import WriteError
from tokcheck.model.limits import MIB
from tokcheck.model.progress import Advance

if sys.platform != "win32":
    import fcntl

BINARY = getattr(os, "O_BINARY", 0)
_KERNEL_CHUNK, _BUFFER = 64 * MIB, 4 * MIB
_COLLAPSE_RANGE, _INSERT_RANGE = 0x08, 0x20  # flags of fallocate(2)
_WORKING_FOLDER, _NO_REPLACE = -100, 1  # AT_FDCWD and RENAME_NOREPLACE, for renameat2(2)
# ext4, XFS and F2FS. On overlayfs, mmap maps the underlying file, so a lease cannot tell us that the file is in use.
_SHIFTING_FILE_SYSTEMS = (0xEF53, 0x58465342, 0xF2F52010)


class Version(NamedTuple):
    """Differs after a file has been replaced or written to, and not after it has been renamed."""

    inode: int
    size: int
    modified: int


def version_at(path: Path) -> Version | None:
    """Of the link itself, if `path` is one. None if nothing is there."""
    try:
        return _version(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def version_of(fd: int) -> Version:
    return _version(os.fstat(fd))


def _version(status: os.stat_result) -> Version:
    return Version(status.st_ino, status.st_size, status.st_mtime_ns)


def rename_to_new(source: Path, target: Path) -> None:
    """Raises `FileExistsError` if the name is taken. Linux and Windows test that and rename in one step."""
    rename = _c_function("renameat2")
    if rename and rename(_WORKING_FOLDER, bytes(source), _WORKING_FOLDER, bytes(target), _NO_REPLACE) == 0:
        return
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
    os.rename(source, target)


@contextmanager
def opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    fd = os.open(path, flags | BINARY, 0o666)
    try:
        yield fd
    finally:
        os.close(fd)


def size_of(fd: int) -> int:
    return os.fstat(fd).st_size


def read_at(fd: int, offset: int, length: int) -> bytes:
    os.lseek(fd, offset, os.SEEK_SET)
    pieces = []
    while length > 0 and (piece := os.read(fd, length)):
        pieces.append(piece)
        length -= len(piece)
    return b"".join(pieces)


def write_at(fd: int, offset: int, data: bytes) -> None:
    os.lseek(fd, offset, os.SEEK_SET)
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


def sync_folder(folder: Path) -> None:
    if sys.platform == "win32":
        return
    try:
        with opened(folder) as fd:
            sync(fd)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise


def stored_size(status: os.stat_result) -> int:
    """The size without holes. It is too low on a compressing file system, but a full disk still fails cleanly."""
    return min(status.st_size, getattr(status, "st_blocks", status.st_size) * 512)


def require_space(target: Path, needed: int) -> None:
    usage = shutil.disk_usage(next(folder for folder in (target, *target.parents) if folder.is_dir()))
    # Some network mounts report no sizes.
    if usage.total and needed > usage.free:
        raise WriteError(str(target), f"not enough free space: {needed:,} bytes are needed and {usage.free:,} are free")


def copy_tail(source: int, start: int, target: int, target_start: int, advance: Advance) -> None:
    """Copies from `start` to the end of the source into a new file. Holes stay holes."""
    end, distance = size_of(source), target_start - start
    for position, stop in _data_ranges(source, start, end):
        while position < stop:
            # Chunks end on round offsets, which a file system needs in order to clone them.
            length = min(stop - position, _KERNEL_CHUNK - position % _KERNEL_CHUNK)
            position += _copy_some(source, position, target, position + distance, length)
            advance(position - start)
    if size_of(source) != end:
        raise OSError(errno.EIO, "the input changed while it was being copied")
    os.ftruncate(target, end + distance)
    advance(end - start)


def _data_ranges(fd: int, position: int, end: int) -> Iterator[tuple[int, int]]:
    is_dense = stored_size(os.fstat(fd)) >= end
    while position < end:
        stop = end
        if sys.platform == "linux" and not is_dense:
            try:
                position = os.lseek(fd, position, os.SEEK_DATA)
                stop = min(os.lseek(fd, position, os.SEEK_HOLE), end)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
        yield position, stop
        position = stop


def _copy_some(source: int, offset: int, target: int, target_offset: int, length: int) -> int:
    if sys.platform == "linux" and hasattr(os, "copy_file_range"):
        # Most of its errors mean that it is not supported here. A real I/O error will recur in the plain write below.
        with suppress(OSError):
            if copied := os.copy_file_range(source, target, length, offset, target_offset):
                return copied
    data = read_at(source, offset, min(length, _BUFFER))
    if not data:
        raise OSError(errno.EIO, "the input changed while it was being copied")
    write_at(target, target_offset, data)
    return len(data)


def try_lock(fd: int) -> bool:
    """False if another process has the lock. Closing the descriptor releases it, as does the process's death."""
    if sys.platform != "win32":
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            # Some network file systems have no locks at all.
            return not isinstance(error, BlockingIOError)
    return True


def sync(fd: int) -> None:
    if sys.platform == "darwin":
        # On macOS, fsync does not flush the drive's own cache.
        with suppress(OSError):
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
            return
    os.fsync(fd)


@contextmanager
def lease(fd: int) -> Iterator[bool]:
    """True if nobody else has the file open or mapped. Whoever opens it meanwhile waits, this process included."""
    is_granted = False
    if sys.platform == "linux":
        with suppress(OSError):
            # We get a signal whenever somebody opens the file. SIGIO, the default, would kill us; SIGURG is ignored.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            is_granted = True
    try:
        yield is_granted
    finally:
        if sys.platform == "linux" and is_granted:
            with suppress(OSError):  # it has expired
                fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def block_size(fd: int) -> int | None:
    """The unit in which `shift` works, or None if it must not be used on this file system."""
    if sys.platform == "linux" and _file_system(fd) in _SHIFTING_FILE_SYSTEMS:
        return os.fstatvfs(fd).f_bsize or None
    return None


def shift(fd: int, offset: int, distance: int) -> bool:
    """Inserts a hole at `offset`, or for a negative distance cuts a range out. False if the file system refuses."""
    if (fallocate := _c_function("fallocate")) is None:
        return False
    from ctypes import c_int64

    return not fallocate(
        fd, _INSERT_RANGE if distance > 0 else _COLLAPSE_RANGE, c_int64(offset), c_int64(abs(distance))
    )


def _file_system(fd: int) -> int | None:
    if (fstatfs := _c_function("fstatfs")) is None:
        return None
    from ctypes import c_ulong

    status = (c_ulong * 64)()  # larger than any struct statfs, whose first field is the type
    return None if fstatfs(fd, status) else status[0] & 0xFFFFFFFF


def _c_function(name: str) -> Any:
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            library = ctypes.CDLL(None)
            return getattr(library, f"{name}64", None) or getattr(library, name)
    return None
