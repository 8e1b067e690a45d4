"""What only some systems offer: locks, leases, and shifting a file's blocks."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

if sys.platform != "win32":
    import fcntl

_COLLAPSE_RANGE, _INSERT_RANGE = 0x08, 0x20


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
    """The unit in which `shift` works; None where the system has no such call."""
    if sys.platform == "linux":
        return os.fstatvfs(fd).f_bsize or None
    return None


def shift(fd: int, offset: int, distance: int) -> bool:
    """Inserts a hole at `offset`, or for a negative distance cuts a range out. False if the file system will not."""
    try:
        import ctypes

        library = ctypes.CDLL(None)
        fallocate = getattr(library, "fallocate64", None) or library.fallocate
    except (ImportError, OSError, AttributeError):
        return False
    mode = _INSERT_RANGE if distance > 0 else _COLLAPSE_RANGE
    return not fallocate(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(abs(distance)))
