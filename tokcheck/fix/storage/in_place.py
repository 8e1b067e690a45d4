"""Writes over the input, after recording how to take that back."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tokcheck.fix.storage import disk, journal, refusals
from tokcheck.fix.storage.documents import changed_documents, new_bytes
from tokcheck.fix.storage.gguf import new_header, read_unchanged_head
from tokcheck.fix.storage.journal import Change, Digest, Fix
from tokcheck.fix.storage.locking import Holder, partial_path
from tokcheck.fix.storage.refusals import CHANGED_SINCE_READ, Written, as_write_error
from tokcheck.fix.storage.replacing import Content, delete, plan_heads, read_held, swap_files, swap_head
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import shell_path
from tokcheck.model.errors import WriteError
from tokcheck.sources.interrupted import FOLDER_MARKER, SPOILED_MAGIC, UNDO_SUFFIX, undo_path

Versions = dict[str, tuple[bytes | None, bytes | None]]  # old and new bytes, by file name
Checksums = tuple[str, ...]
Outcome = tuple[list[str], list[str]]  # the names of the files that changed, and notices


def files_to_change(original: Artifact, edited: Artifact) -> list[Path]:
    target = refusals.real(refusals.local_path(original))
    if original.format is Format.GGUF:
        return [] if edited.content is original.content else [target]
    return [target / name for name in changed_documents(original, edited)]


def write_in_place(original: Artifact, edited: Artifact, older: Checksums = ()) -> Written:
    """A link that is named is followed, and stays. A link inside a folder is replaced: others may share its target.

    `older` goes into the undo file; see `journal.Change`.
    """
    if not files_to_change(original, edited):
        return Written()
    path = refusals.local_path(original)
    target = refusals.real(path)
    with as_write_error(original.path), Holder() as holder:
        for name in ("", *original.parts, *original.documents):
            refusals.refuse_store(path / name)
        refusals.refuse_read_only(target)
        holder.hold(target)
        write = _write_gguf if original.format is Format.GGUF else _write_documents
        names, notices = write(holder, target, original, edited, older)
    if names and path.is_symlink():
        notices.append(f"it is a symbolic link, so {target} was changed")
    return Written(tuple(str(Path(original.path, name)) for name in names), tuple(notices))


def _write_gguf(holder: Holder, target: Path, original: Artifact, edited: Artifact, older: Checksums) -> Outcome:
    fd = holder.fd(target)
    head = read_unchanged_head(fd, original)
    if (header := new_header(original, edited, head)) is None:
        return [], []
    if len(head) == disk.size_of(fd):
        whole = header.compact(len(head) == original.content.data_start)
        return _write_files(holder, target, {"": (head, whole)}, older)
    old, new = plan_heads(fd, head, header)
    tail = Digest.sampled(fd, len(old), disk.size_of(fd) - len(old))
    with _journalled(holder, target, [journal.describe(target, "", old, new, tail)], len(new) - len(old), older):
        return [""], swap_head(holder, target, len(old), new)


def _write_documents(holder: Holder, target: Path, original: Artifact, edited: Artifact, older: Checksums) -> Outcome:
    if os.path.exists(target / FOLDER_MARKER):
        raise WriteError(original.path, CHANGED_SINCE_READ)
    versions: Versions = {}
    for name, (old, new) in changed_documents(original, edited).items():
        refusals.refuse_escape(target, name)
        refusals.refuse_read_only(target / name)
        data = read_held(holder, target / name)
        if (rewritten := new_bytes(target / name, data, old, new)) != data:
            versions[name] = data, rewritten
    return _write_files(holder, target, versions, older) if versions else ([], [])


def _write_files(holder: Holder, target: Path, versions: Versions, older: Checksums) -> Outcome:
    fix = [journal.describe(target / name, name, old, new) for name, (old, new) in versions.items()]
    shared = [target / name for name, (old, _) in versions.items() if old is not None and _is_link(target / name)]
    with _journalled(holder, target, fix, sum(change.after.size for change in fix if change.after), older):
        swap_files(holder, target, {name: None if new is None else Content(new) for name, (_, new) in versions.items()})
    return list(versions), [f"{path.name} was a link, and the file that it shared is unchanged" for path in shared]


def _is_link(path: Path) -> bool:
    return path.is_symlink() or path.stat().st_nlink > 1


@contextmanager
def _journalled(holder: Holder, target: Path, fix: Fix, growth: int, older: Checksums) -> Iterator[None]:
    """A failure that leaves this process alive is taken back at once."""
    undo_file = undo_path(target)
    earlier = journal.load(undo_file)
    if earlier and is_undone(holder, target, earlier[-1]):
        earlier.pop()  # killed before it changed anything
    saved = sum(len(change.saved) for changes in (*earlier, fix) for change in changes)
    disk.require_space(target, saved + max(growth, 0))
    journal.save(holder, undo_file, [*earlier, [replace(change, older=older) for change in fix]])
    try:
        yield
    except BaseException as error:
        try:
            restore(holder, target, fix)
            journal.save(holder, undo_file, earlier)
        except (OSError, WriteError):
            cause = getattr(error, "strerror", None) or getattr(error, "cause", "interrupted")
            advice = f"run `tokcheck undo {shell_path(target)}`"
            raise WriteError(str(target), f"the write failed ({cause}); {advice}") from error
        raise


def undo(path: str) -> Written:
    """One fix at a time, the last first. Refuses a file that has changed since."""
    path = path.removesuffix(UNDO_SUFFIX) or "."
    target = refusals.real(Path(path))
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
    refusals.refuse_store(target / change.name, "copy it out of there with its undo file", follow=False)
    refusals.refuse_read_only(target / change.name, "make it writable first")


def _is_before(holder: Holder, target: Path, change: Change) -> bool:
    if bool(change.name) != target.is_dir():
        raise WriteError(str(undo_path(target)), "this undo file was made for something else; delete it")
    refusals.refuse_escape(target, change.name)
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
