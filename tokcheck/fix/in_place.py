"""Writes over the input, after recording how to take that back."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tokcheck.fix import disk, journal, places
from tokcheck.fix.contents import changed_documents, new_bytes
from tokcheck.fix.file_swap import Content, read_held, swap_files
from tokcheck.fix.gguf_bytes import new_header, read_unchanged_head
from tokcheck.fix.head_swap import plan_heads, swap_head
from tokcheck.fix.holding import Holder
from tokcheck.fix.journal import Digest, Fix
from tokcheck.fix.undoing import is_undone, restore
from tokcheck.fix.written import CHANGED_SINCE_READ, Written, as_write_error
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import shell_path
from tokcheck.model.errors import WriteError
from tokcheck.sources.interrupted import FOLDER_MARKER, undo_path

Versions = dict[str, tuple[bytes | None, bytes | None]]  # old and new bytes, by file name
Checksums = tuple[str, ...]
Outcome = tuple[list[str], list[str]]  # the names of the files that changed, and notices


def files_to_change(original: Artifact, edited: Artifact) -> list[Path]:
    target = places.real(places.local_path(original))
    if original.format is Format.GGUF:
        return [] if edited.content is original.content else [target]
    return [target / name for name in changed_documents(original, edited)]


def write_in_place(original: Artifact, edited: Artifact, older: Checksums = ()) -> Written:
    """A link that is named is followed, and stays. A link inside a folder is replaced: others may share its target.

    `older` goes into the undo file; see `journal.Change`.
    """
    if not files_to_change(original, edited):
        return Written()
    path = places.local_path(original)
    target = places.real(path)
    with as_write_error(original.path), Holder() as holder:
        for name in ("", *original.parts, *original.documents):
            places.refuse_store(path / name)
        places.refuse_read_only(target)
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
        places.refuse_escape(target, name)
        places.refuse_read_only(target / name)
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
