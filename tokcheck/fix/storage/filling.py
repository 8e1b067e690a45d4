"""Moves finished files into an empty folder, so that an interrupted run can be taken back.

A folder that exists may be a mount point or a shell's working folder, so it is filled and not replaced. That takes
several renames. Meanwhile a marker lists the files that are coming, which tells them from any that the user saves.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tokcheck.fix.storage import disk
from tokcheck.fix.storage.locking import PARTIAL_SUFFIX
from tokcheck.fix.storage.refusals import CHANGED_MEANWHILE, ChangedMeanwhileError
from tokcheck.sources.interrupted import FOLDER_MARKER

_SUBFOLDER = "folder"


def fill(folder: Path, finished: Path) -> None:
    """Moves all that `finished` holds into `folder`, or nothing."""
    coming = {path.relative_to(finished).as_posix(): _description(path) for path in _walk(finished)}
    try:
        with disk.opened(folder / FOLDER_MARKER, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
            disk.write_at(fd, 0, json.dumps(coming).encode())
            disk.sync(fd)
        disk.sync_folder(folder)
        for entry in sorted(finished.iterdir()):
            try:
                disk.rename_to_new(entry, folder / entry.name)
            except FileExistsError:
                raise ChangedMeanwhileError(str(folder / entry.name), CHANGED_MEANWHILE) from None
        finished.rmdir()
        (folder / FOLDER_MARKER).unlink()
    except BaseException:
        with suppress(OSError):
            take_back(folder)
        raise
    disk.sync_folder(folder)


def is_empty(folder: Path) -> bool:
    """What an interrupted run has left does not count, unless it has been changed since."""
    listed = _listed(folder)
    return all(_is_listed(folder, path, listed) for path in _walk(folder))


def take_back(folder: Path) -> None:
    """Removes what an unfinished `fill` has moved into the folder, and nothing else."""
    listed = _listed(folder)
    for path in reversed([path for path in _walk(folder) if _is_listed(folder, path, listed)]):
        if not path.is_dir():
            path.unlink()
        elif not any(path.iterdir()):
            path.rmdir()
    (folder / FOLDER_MARKER).unlink(missing_ok=True)


def _walk(folder: Path) -> Iterator[Path]:
    """Gives a folder before what it holds. Links are not followed, and our own temporary files are left out."""
    for path in folder.iterdir():
        if path.name != FOLDER_MARKER and not path.name.endswith(PARTIAL_SUFFIX):
            yield path
            if path.is_dir() and not path.is_symlink():
                yield from _walk(path)


def _description(path: Path) -> str:
    return _SUBFOLDER if path.is_dir() and not path.is_symlink() else " ".join(map(str, disk.version_at(path) or ()))


def _listed(folder: Path) -> dict[str, object]:
    """A marker that is cut short lists nothing, since no file is moved before it is whole."""
    marker = folder / FOLDER_MARKER
    try:
        listed = json.loads(marker.read_bytes()) if marker.is_file() else None
    except (ValueError, RecursionError):
        return {}
    return listed if isinstance(listed, dict) else {}


def _is_listed(folder: Path, path: Path, listed: dict[str, object]) -> bool:
    return listed.get(path.relative_to(folder).as_posix()) == _description(path)
