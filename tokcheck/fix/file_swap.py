"""Replaces whole files, each by a rename. A marker stays in a folder until all of them agree."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from tokcheck.fix import disk
from tokcheck.fix.holding import Holder, inherit_access, partial_path, set_mode
from tokcheck.sources.interrupted import FOLDER_MARKER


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
