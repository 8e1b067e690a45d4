"""Replaces whole files, each by a rename. A marker stays in a folder until all of them agree."""

from __future__ import annotations

import errno
import math
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from tokcheck.fix.storage import disk
from tokcheck.fix.storage.gguf import NewHeader
from tokcheck.fix.storage.locking import Holder, inherit_access, partial_path, set_mode
from tokcheck.model.progress import Display
from tokcheck.sources.interrupted import FOLDER_MARKER, SPOILED_MAGIC

_CANNOT_SHIFT = "the header changed size and this file system cannot insert or remove blocks"
_IN_USE = "the header changed size and another process may have the file open"
_HARD_LINKED = "the file has other hard links, which keep the old contents"


@dataclass(frozen=True)
class Content:
    data: bytes
    mode: int | None = None  # for a file that does not exist yet
    link: str | None = None  # a symbolic link to make instead


def read_held(holder: Holder, path: Path) -> bytes | None:
    """What a link points to is read, but neither locked nor written."""
    if not path.exists():
        return None
    if path.is_symlink():
        return path.read_bytes()
    return disk.read_at(holder.fd(path), 0, disk.size_of(holder.fd(path)))


def swap_files(holder: Holder, target: Path, contents: Mapping[str, Content | None]) -> None:
    """None deletes a file."""
    if target.is_dir():
        mark(target)
    with ExitStack() as stack:
        # All are written before any is renamed, so a full disk leaves nothing to take back.
        staged = {name: _stage(holder, stack, target / name, new) for name, new in contents.items() if new}
        for name, partial in staged.items():
            holder.move(partial, target / name)
    for name in contents.keys() - staged.keys():
        delete(holder, target, name)
    if target.is_dir():
        unmark(target)


def mark(folder: Path) -> None:
    if not os.path.lexists(folder / FOLDER_MARKER):
        with disk.opened(folder / FOLDER_MARKER, os.O_WRONLY | os.O_CREAT | os.O_EXCL):
            disk.sync_folder(folder)


def unmark(folder: Path) -> None:
    (folder / FOLDER_MARKER).unlink()
    disk.sync_folder(folder)


def delete(holder: Holder, folder: Path, name: str) -> None:
    path = folder / name
    holder.remove(partial_path(path))
    holder.remove(path)
    if path.parent != folder and path.parent.is_dir():
        disk.sync_folder(path.parent)
        with suppress(OSError):  # not empty
            path.parent.rmdir()


def _stage(holder: Holder, stack: ExitStack, path: Path, content: Content) -> Path:
    path.parent.mkdir(exist_ok=True)
    partial = stack.enter_context(holder.partial(path))
    if content.link is not None:
        holder.remove(partial)
        partial.symlink_to(content.link)
        return partial
    if path.exists():
        inherit_access(path, partial)
    elif content.mode is not None:
        set_mode(partial, content.mode)
    disk.write_at(holder.fd(partial), 0, content.data)
    return partial


def plan_heads(fd: int, head: bytes, header: NewHeader) -> tuple[bytes, bytes]:
    """The old and the new start of the file, for the cheapest way to write it."""
    if fitting := header.filling(len(head)):
        return head, fitting
    compact, block = header.compact(), disk.block_size(fd)
    if block is None or _obstacle(fd, block, block):
        return head, compact
    step = math.lcm(block, header.alignment)
    length = len(head) + max(math.ceil((len(compact) - len(head)) / step), 1) * step
    while not (grown := header.filling(length)):
        length += step
    # Blocks go in after the first, which keeps the spoiled magic. In a tiny file it holds tensor data too.
    carried = disk.read_at(fd, len(head), block - len(head))
    return head + carried, grown + carried


def swap_head(holder: Holder, path: Path, old_size: int, head: bytes, progress: Display) -> list[str]:
    """Returns notices. At every moment the file is the old one, the new one, or has a spoiled magic."""
    fd, distance = holder.fd(path), len(head) - old_size
    obstacle = _obstacle(fd, min(old_size, len(head)), distance) or _rewrite(fd, distance, head)
    if obstacle is None:
        return []
    _copy_and_rename(holder, path, old_size, head, progress)
    return [f"{obstacle}, so the file was copied and renamed"]


def _obstacle(fd: int, shorter_head: int, distance: int) -> str | None:
    if os.fstat(fd).st_nlink > 1:
        return _HARD_LINKED
    if not distance:
        return None
    block = disk.block_size(fd)
    if block is None:
        return _CANNOT_SHIFT
    with disk.lease(fd) as is_alone:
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
    with disk.lease(fd) as is_alone:
        if not is_alone:
            return _IN_USE
        is_shifted = disk.shift(fd, disk.block_size(fd) or 0, distance)
    if disk.size_of(fd) != size + (distance if is_shifted else 0):
        raise OSError(errno.EIO, "the file system failed while making room for the header")
    if not is_shifted:
        return _CANNOT_SHIFT
    disk.sync(fd)
    return None


def _write_synced(fd: int, offset: int, data: bytes) -> None:
    disk.write_at(fd, offset, data)
    disk.sync(fd)


def _copy_and_rename(holder: Holder, path: Path, old_size: int, head: bytes, progress: Display) -> None:
    source = holder.fd(path)
    disk.require_space(path, disk.stored_size(os.fstat(source)) + max(len(head) - old_size, 0))
    with holder.partial(path) as partial:
        inherit_access(path, partial)
        with progress(f"copying {path.name}", disk.size_of(source) - old_size) as advance:
            disk.copy_tail(source, old_size, holder.fd(partial), len(head), advance)
        disk.write_at(holder.fd(partial), 0, head)
        holder.move(partial, path)
