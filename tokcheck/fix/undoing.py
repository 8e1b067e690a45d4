"""Takes back the last fix, from whatever point it or an earlier undo had reached."""

from __future__ import annotations

import os
from pathlib import Path

from tokcheck.fix import disk, journal, places
from tokcheck.fix.file_swap import Content, delete, read_held, swap_files
from tokcheck.fix.head_swap import swap_head
from tokcheck.fix.holding import Holder, partial_path
from tokcheck.fix.journal import Change, Digest, Fix
from tokcheck.fix.written import Written, as_write_error
from tokcheck.model.errors import WriteError
from tokcheck.sources.interrupted import FOLDER_MARKER, SPOILED_MAGIC, UNDO_SUFFIX, undo_path


def undo(path: str) -> Written:
    """One fix at a time, the last first. Refuses a file that has changed since."""
    path = path.removesuffix(UNDO_SUFFIX) or "."
    target = places.real(Path(path))
    with as_write_error(path), Holder() as holder:
        holder.hold(target)
        undo_file = undo_path(target)
        holder.remove(partial_path(undo_file))
        if not (fixes := journal.load(undo_file)):
            raise WriteError(path, f"nothing to undo: there is no {undo_file}")
        *earlier, last = fixes
        notices = ["it was already as before the last fix"] if is_undone(holder, target, last) else []
        paths = [str(Path(path, change.name)) for change in last if not _is_before(holder, target, change)]
        notices += restore(holder, target, last)
        journal.save(holder, undo_file, earlier)
    if earlier:
        notices.append(f"{len(earlier)} earlier {'fix remains' if len(earlier) == 1 else 'fixes remain'} to be undone")
    return Written(tuple(paths), tuple(notices))


def is_undone(holder: Holder, target: Path, fix: Fix) -> bool:
    return all(_is_before(holder, target, change) for change in fix)


def restore(holder: Holder, target: Path, fix: Fix) -> list[str]:
    pending = [change for change in fix if not _is_before(holder, target, change)]
    for change in pending:
        _refuse_unwritable(target, change)
    if pending and pending[0].tail:
        return _restore_head(holder, target, pending[0])
    contents = {change.name: _old_content(holder, target, change) for change in pending}
    for change in fix:
        holder.remove(partial_path(target / change.name))
        if change.before is None and change not in pending:
            delete(holder, target, change.name)  # the subfolder that was made for it
    if contents or os.path.exists(target / FOLDER_MARKER):
        swap_files(holder, target, contents)
    return []


def _refuse_unwritable(target: Path, change: Change) -> None:
    places.refuse_store(target / change.name, "copy it out of there with its undo file", follow=False)
    places.refuse_read_only(target / change.name, "make it writable first")


def _is_before(holder: Holder, target: Path, change: Change) -> bool:
    if bool(change.name) != target.is_dir():
        raise WriteError(str(undo_path(target)), "this undo file was made for something else; delete it")
    places.refuse_escape(target, change.name)
    path = target / change.name
    if change.link is not None:
        return path.is_symlink() and str(path.readlink()) == change.link
    return _holds(holder, path, change.before, change.tail)


def _holds(holder: Holder, path: Path, head: Digest | None, tail: Digest | None) -> bool:
    if head is None:
        return not os.path.lexists(path)
    if not path.is_file() or path.stat().st_size != head.size + (tail.size if tail else 0):
        return False
    if tail is None:
        return Digest.of(read_held(holder, path) or b"") == head
    fd = holder.fd(path)
    return Digest.of(disk.read_at(fd, 0, head.size)) == head and Digest.sampled(fd, head.size, tail.size) == tail


def _old_content(holder: Holder, target: Path, change: Change) -> Content | None:
    if not _holds(holder, target / change.name, change.after, None):
        raise _changed(target / change.name)
    return Content(change.old_head(undo_path(target)), change.mode, change.link) if change.before else None


def _restore_head(holder: Holder, path: Path, change: Change) -> list[str]:
    assert change.before and change.after and change.tail
    fd, tail, head = holder.fd(path), change.tail, change.old_head(undo_path(path))
    if _holds(holder, path, change.after, tail):
        return swap_head(holder, path, change.after.size, head)
    start = disk.size_of(fd) - tail.size
    if disk.read_at(fd, 0, len(SPOILED_MAGIC)) != SPOILED_MAGIC or start not in (len(head), change.after.size):
        raise _changed(path)
    if Digest.sampled(fd, start, tail.size) == tail:
        return swap_head(holder, path, start, head)
    # ext4 lengthens a file before it shifts the blocks, and can fail between the two.
    if start > len(head) and Digest.sampled(fd, len(head), tail.size) == tail:
        os.ftruncate(fd, len(head) + tail.size)
        return swap_head(holder, path, len(head), head)
    raise _changed(path)


def _changed(path: Path) -> WriteError:
    return WriteError(str(path), "it has changed since the fix, so nothing was undone")
