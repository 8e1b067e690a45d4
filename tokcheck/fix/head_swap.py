"""Replaces the start of a GGUF and leaves the tensor data alone. A fix and its undo both come down to this."""

from __future__ import annotations

import errno
import math
import os
from pathlib import Path

from tokcheck.fix import disk, kernel
from tokcheck.fix.gguf_bytes import NewHeader
from tokcheck.fix.holding import Holder, inherit_access
from tokcheck.model.progress import progress
from tokcheck.sources.interrupted import SPOILED_MAGIC

_CANNOT_SHIFT = "the header changed size and this file system cannot insert or remove blocks"
_IN_USE = "the header changed size and another process may have the file open"
_HARD_LINKED = "the file has other hard links, which keep the old contents"


def plan_heads(fd: int, head: bytes, header: NewHeader) -> tuple[bytes, bytes]:
    """The old and the new start of the file, for the cheapest way to write it."""
    if fitting := header.filling(len(head)):
        return head, fitting
    compact, block = header.compact(), kernel.block_size(fd)
    if block is None or _obstacle(fd, block, block):
        return head, compact
    step = math.lcm(block, header.alignment)
    length = len(head) + max(math.ceil((len(compact) - len(head)) / step), 1) * step
    while not (grown := header.filling(length)):
        length += step
    # Blocks go in after the first, which keeps the spoiled magic. In a tiny file it holds tensor data too.
    carried = disk.read_at(fd, len(head), block - len(head))
    return head + carried, grown + carried


def swap_head(holder: Holder, path: Path, old_size: int, head: bytes) -> list[str]:
    """Returns notices. At every moment the file is the old one, the new one, or has a spoiled magic."""
    fd, distance = holder.fd(path), len(head) - old_size
    obstacle = _obstacle(fd, min(old_size, len(head)), distance) or _rewrite(fd, distance, head)
    if obstacle is None:
        return []
    _copy_and_rename(holder, path, old_size, head)
    return [f"{obstacle}, so the file was copied and renamed"]


def _obstacle(fd: int, shorter_head: int, distance: int) -> str | None:
    if os.fstat(fd).st_nlink > 1:
        return _HARD_LINKED
    if not distance:
        return None
    block = kernel.block_size(fd)
    if block is None:
        return _CANNOT_SHIFT
    with kernel.lease(fd) as is_alone:
        if not is_alone:
            return _IN_USE
    return _CANNOT_SHIFT if distance % block or shorter_head < block or disk.size_of(fd) <= block else None


def _rewrite(fd: int, distance: int, head: bytes) -> str | None:
    magic = disk.read_at(fd, 0, len(SPOILED_MAGIC))
    _write_synced(fd, 0, SPOILED_MAGIC)
    if distance and (obstacle := _shift(fd, distance)):
        _write_synced(fd, 0, magic)
        return obstacle
    _write_synced(fd, len(magic), head[len(magic) :])
    _write_synced(fd, 0, head[: len(magic)])
    return None


def _shift(fd: int, distance: int) -> str | None:
    """The lease shows that nobody has the file mapped, and whoever opens it later meets the spoiled magic."""
    size = disk.size_of(fd)
    with kernel.lease(fd) as is_alone:
        if not is_alone:
            return _IN_USE
        is_shifted = kernel.shift(fd, kernel.block_size(fd) or 0, distance)
    if disk.size_of(fd) != size + (distance if is_shifted else 0):
        raise OSError(errno.EIO, "the file system failed while making room for the header")
    if not is_shifted:
        return _CANNOT_SHIFT
    kernel.sync(fd)
    return None


def _write_synced(fd: int, offset: int, data: bytes) -> None:
    disk.write_at(fd, offset, data)
    kernel.sync(fd)


def _copy_and_rename(holder: Holder, path: Path, old_size: int, head: bytes) -> None:
    source = holder.fd(path)
    disk.require_space(path, disk.stored_size(os.fstat(source)) + max(len(head) - old_size, 0))
    with holder.partial(path) as partial:
        inherit_access(path, partial)
        with progress(f"copying {path.name}", disk.size_of(source) - old_size) as advance:
            disk.copy_tail(source, old_size, holder.fd(partial), len(head), advance)
        disk.write_at(holder.fd(partial), 0, head)
        holder.move(partial, path)
