"""The two ways to change a model in place: replace whole files by renaming, or rewrite the head of a GGUF.

The head is all that precedes the tensor data, and the tail is the rest. A fix and its undo use the same functions.
"""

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
from tokcheck.fix.storage.locking import LockedFiles, inherit_access, partial_path, set_mode
from tokcheck.fix.storage.refusals import CHANGED_MEANWHILE, ChangedMeanwhileError
from tokcheck.fix.storage.write_guard import WriteGuard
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


def read_locked(locked: LockedFiles, path: Path) -> bytes | None:
    """Locks and reads a file. The target of a link is read without a lock, because we never write to it."""
    if not path.exists():
        return None
    if path.is_symlink():
        return path.read_bytes()
    return disk.read_at(locked.fd(path), 0, disk.size_of(locked.fd(path)))


def swap_files(locked: LockedFiles, guard: WriteGuard, target: Path, contents: Mapping[str, Content | None]) -> None:
    """None deletes a file. A folder holds a marker file meanwhile, which tells readers that it is half written."""
    was_whole = target.is_dir() and not os.path.lexists(target / FOLDER_MARKER)
    if was_whole:
        _mark(target)
    with ExitStack() as stack:
        # All are written before any is renamed, so a full disk leaves nothing to undo.
        staged = {name: _stage(locked, stack, target / name, new) for name, new in contents.items() if new}
        try:
            for name in contents:
                guard.confirm(target / name)
        except ChangedMeanwhileError:
            if was_whole:
                _unmark(target)
            raise
        for name, partial in staged.items():
            locked.move(partial, target / name)
    for name in contents.keys() - staged.keys():
        delete(locked, target, name)
    if target.is_dir():
        _unmark(target)


def _mark(folder: Path) -> None:
    with disk.opened(folder / FOLDER_MARKER, os.O_WRONLY | os.O_CREAT | os.O_EXCL):
        disk.sync_folder(folder)


def _unmark(folder: Path) -> None:
    (folder / FOLDER_MARKER).unlink()
    disk.sync_folder(folder)


def delete(locked: LockedFiles, folder: Path, name: str) -> None:
    path = folder / name
    locked.remove(partial_path(path))
    locked.remove(path)
    if path.parent != folder and path.parent.is_dir():
        disk.sync_folder(path.parent)
        with suppress(OSError):  # not empty
            path.parent.rmdir()


def _stage(locked: LockedFiles, stack: ExitStack, path: Path, content: Content) -> Path:
    path.parent.mkdir(exist_ok=True)
    partial = stack.enter_context(locked.partial(path))
    if content.link is not None:
        locked.remove(partial)
        partial.symlink_to(content.link)
        return partial
    if path.exists():
        inherit_access(path, partial)
    elif content.mode is not None:
        set_mode(partial, content.mode)
    disk.write_at(locked.fd(partial), 0, content.data)
    return partial


def plan_heads(fd: int, head: bytes, header: NewHeader) -> tuple[bytes, bytes]:
    """The old and the new start of the file, for the cheapest way to write it."""
    if fitting := header.filling(len(head)):
        return head, fitting
    compact, block = header.compact(), disk.block_size(fd)
    if block is None or _reason_to_copy(fd, block, block):
        return head, compact
    step = math.lcm(block, header.alignment)
    length = len(head) + max(math.ceil((len(compact) - len(head)) / step), 1) * step
    while not (grown := header.filling(length)):
        length += step
    # New blocks go after the first block, which holds the spoiled magic. Tensor data in that block joins the head.
    tensor_data = disk.read_at(fd, len(head), block - len(head))
    return head + tensor_data, grown + tensor_data


def swap_head(locked: LockedFiles, path: Path, old_size: int, head: bytes, progress: Display) -> list[str]:
    """Returns notices. After a crash the file is the old one, the new one, or starts with `SPOILED_MAGIC`."""
    fd, growth = locked.fd(path), len(head) - old_size
    reason = _reason_to_copy(fd, min(old_size, len(head)), growth) or _rewrite(fd, growth, head)
    if reason is None:
        return []
    _copy_and_rename(locked, path, old_size, head, progress)
    return [f"{reason}, so the file was copied and renamed"]


def _reason_to_copy(fd: int, shorter_head: int, growth: int) -> str | None:
    if os.fstat(fd).st_nlink > 1:
        return _HARD_LINKED
    if not growth:
        return None
    block = disk.block_size(fd)
    if block is None:
        return _CANNOT_SHIFT
    with disk.lease(fd) as is_alone:
        if not is_alone:
            return _IN_USE
    return _CANNOT_SHIFT if growth % block or shorter_head < block or disk.size_of(fd) <= block else None


def _rewrite(fd: int, growth: int, head: bytes) -> str | None:
    """Writes the head in place. If that proves impossible, leaves the file as it was and returns the reason."""
    magic = disk.read_at(fd, 0, len(SPOILED_MAGIC))
    _write_synced(fd, 0, SPOILED_MAGIC)
    if growth and (reason := _shift(fd, growth)):
        _write_synced(fd, 0, magic)
        return reason
    _write_synced(fd, len(magic), head[len(magic) :])
    _write_synced(fd, 0, head[: len(magic)])
    return None


def _shift(fd: int, growth: int) -> str | None:
    """The lease shows that nobody has the file mapped, and whoever opens it later sees the spoiled magic."""
    size = disk.size_of(fd)
    with disk.lease(fd) as is_alone:
        if not is_alone:
            return _IN_USE
        is_shifted = disk.shift(fd, disk.block_size(fd) or 0, growth)
    if disk.size_of(fd) != size + (growth if is_shifted else 0):
        raise OSError(errno.EIO, "the file system failed while making room for the header")
    if not is_shifted:
        return _CANNOT_SHIFT
    disk.sync(fd)
    return None


def _write_synced(fd: int, offset: int, data: bytes) -> None:
    disk.write_at(fd, offset, data)
    disk.sync(fd)


def _copy_and_rename(locked: LockedFiles, path: Path, old_size: int, head: bytes, progress: Display) -> None:
    source = locked.fd(path)
    copied = disk.version_of(source)
    disk.require_space(path, disk.stored_size(os.fstat(source)) + max(len(head) - old_size, 0))
    with locked.partial(path) as partial:
        inherit_access(path, partial)
        with progress(f"copying {path.name}", disk.size_of(source) - old_size) as advance:
            disk.copy_tail(source, old_size, locked.fd(partial), len(head), advance)
        disk.write_at(locked.fd(partial), 0, head)
        disk.sync(locked.fd(partial))
        # The guard's first look is out of date here, because an attempt to shift the data has written to the file.
        if disk.version_at(path) != copied:
            raise ChangedMeanwhileError(str(path), CHANGED_MEANWHILE)
        locked.move(partial, path, durably=False)
    disk.sync_folder(path.parent)
