"""Reads, writes and copies on file descriptors."""

from __future__ import annotations

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokcheck.fix import kernel
from tokcheck.model.errors import WriteError
from tokcheck.model.limits import MIB
from tokcheck.model.progress import Advance

BINARY = getattr(os, "O_BINARY", 0)
_KERNEL_CHUNK, _BUFFER = 64 * MIB, 4 * MIB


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
            kernel.sync(fd)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):
            raise


def stored_size(status: os.stat_result) -> int:
    """Holes need no room. Compression would make `st_blocks` too low, but then the write itself fails cleanly."""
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
        # Its failures are many and mostly mean "not here". A real one comes again from the plain write.
        with suppress(OSError):
            if copied := os.copy_file_range(source, target, length, offset, target_offset):
                return copied
    data = read_at(source, offset, min(length, _BUFFER))
    if not data:
        raise OSError(errno.EIO, "the input changed while it was being copied")
    write_at(target, target_offset, data)
    return len(data)
