"""What only some systems offer: locks, leases, and shifting a file's blocks."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

if sys.platform != "win32":
    import fcntl

_COLLAPSE_RANGE, _INSERT_RANGE = 0x08, 0x20
# ext4, XFS and F2FS. Not overlayfs: a mapping there holds the file underneath, which a lease on ours does not see.
_SHIFTING_FILE_SYSTEMS = (0xEF53, 0x58465342, 0xF2F52010)


def try_lock(fd: int) -> bool:
    """False if another process has the lock. It ends when the descriptor is closed, or the process dies."""
    if sys.platform != "win32":
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            # Some network file systems have no locks at all.
            return not isinstance(error, BlockingIOError)
    return True


def sync(fd: int) -> None:
    if sys.platform == "darwin":
        # There, fsync stops at the drive's cache.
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
            # The holder is told of each opener by a signal. SIGIO, the default, would kill it; SIGURG is ignored.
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
    """The unit in which `shift` works; None where it is not to be tried."""
    if sys.platform == "linux" and _file_system(fd) in _SHIFTING_FILE_SYSTEMS:
        return os.fstatvfs(fd).f_bsize or None
    return None


def shift(fd: int, offset: int, distance: int) -> bool:
    """Inserts a hole at `offset`, or for a negative distance cuts a range out. False if the file system will not."""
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

    status = (c_ulong * 64)()  # more than any struct statfs, which starts with the type
    return None if fstatfs(fd, status) else status[0] & 0xFFFFFFFF


def _c_function(name: str) -> Any:
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            library = ctypes.CDLL(None)
            return getattr(library, f"{name}64", None) or getattr(library, name)
    return None
