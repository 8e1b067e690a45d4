"""Makes the files and folders that `-o` names. Each gets its name only once it is whole, and if the guard agrees."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tokcheck.fix.storage import disk, filling
from tokcheck.fix.storage.contents import Contents
from tokcheck.fix.storage.locking import LockedFiles, inherit_access
from tokcheck.fix.storage.refusals import CHANGED_MEANWHILE, ChangedMeanwhileError, as_write_error, real
from tokcheck.fix.storage.write_guard import WriteGuard


def write_file(guard: WriteGuard, path: Path, contents: Contents, data: bytes) -> None:
    with (
        as_write_error(path),
        new_files(guard, [path], contents, len(data)) as (partial,),
        disk.opened(partial, os.O_WRONLY) as fd,
    ):
        if path.exists():
            inherit_access(path, partial)
        disk.write_at(fd, 0, data)
        disk.sync(fd)


def write_folder(guard: WriteGuard, path: Path, files: Mapping[str, bytes]) -> None:
    with as_write_error(path), new_folder(guard, path, sum(map(len, files.values()))) as partial:
        for name, data in files.items():
            with disk.opened(partial / name, os.O_WRONLY | os.O_CREAT) as fd:
                disk.write_at(fd, 0, data)


@contextmanager
def new_files(guard: WriteGuard, paths: list[Path], contents: Contents, size: int) -> Iterator[list[Path]]:
    """Gives a temporary file for each path of one model, to be filled in the block. `size` is the room they need."""
    with LockedFiles() as locked, ExitStack() as stack:
        for path in paths:
            guard.check_file(path, contents)
        taken = {path for path in paths if os.path.lexists(path)}
        for path in taken:
            if not path.is_symlink():
                locked.lock(path)
        _make_room(paths[0], size)
        partials = {path: stack.enter_context(locked.partial(path)) for path in paths}
        yield list(partials.values())
        # Like cp, we do not sync a new file. One that replaces a file is synced, or a crash could lose both.
        for path in taken:
            disk.sync(locked.fd(partials[path]))
        for path in paths:
            guard.check_file(path, contents)
        _rename_all(locked, guard, partials, taken)


def _rename_all(locked: LockedFiles, guard: WriteGuard, partials: Mapping[Path, Path], taken: set[Path]) -> None:
    new = {path: disk.version_at(partial) for path, partial in partials.items() if path not in taken}
    try:
        # Runtimes open the first shard, so it gets its name last.
        for path in reversed(list(partials)):
            guard.confirm(path)
            _rename(locked, partials[path], path, replacing=path in taken)
    except BaseException:
        # Some shards without the others are of no use, and would be in the way of the next run.
        for path, version in new.items():
            with suppress(OSError):
                if disk.version_at(path) == version:
                    locked.remove(path)
        raise
    for path in taken:
        disk.sync_folder(path.parent)


@contextmanager
def new_folder(guard: WriteGuard, path: Path, size: int) -> Iterator[Path]:
    """Gives a temporary folder to be filled in the block. `size` is the room that its files need."""
    guard.check_folder(path)
    folder = real(path)
    with LockedFiles() as locked:
        is_there = folder.exists()
        if is_there:
            locked.lock(folder)
            guard.check_folder(path)  # another tokcheck may have filled it before we got the lock
            filling.take_back(folder)
        _make_room(folder, size)
        with locked.partial(folder / "copy" if is_there else folder, is_folder=True) as partial:
            yield partial
            guard.check_folder(path)
            if is_there:
                filling.fill(folder, partial)
            else:
                _rename(locked, partial, folder, replacing=False)


def _rename(locked: LockedFiles, partial: Path, path: Path, replacing: bool) -> None:
    try:
        locked.move(partial, path, durably=False, replacing=replacing)
    except FileExistsError:
        raise ChangedMeanwhileError(str(path), CHANGED_MEANWHILE) from None


def _make_room(path: Path, size: int) -> None:
    disk.require_space(path.absolute(), size)
    path.parent.mkdir(parents=True, exist_ok=True)
