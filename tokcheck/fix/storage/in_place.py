"""Writes over the input after saving an undo file, and restores the input from that file."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tokcheck.fix.storage import disk, journal, refusals
from tokcheck.fix.storage.documents import changed_documents, new_bytes
from tokcheck.fix.storage.gguf import new_header, read_unchanged_head
from tokcheck.fix.storage.journal import Digest, FileChange, Fix
from tokcheck.fix.storage.locking import LockedFiles, partial_path
from tokcheck.fix.storage.refusals import CHANGED_SINCE_READ, ChangedMeanwhileError, Written, as_write_error
from tokcheck.fix.storage.replacing import Content, delete, plan_heads, read_locked, swap_files, swap_head
from tokcheck.fix.storage.write_guard import WriteGuard
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import shell_path
from tokcheck.model.errors import WriteError
from tokcheck.model.progress import Display, silent
from tokcheck.sources.interrupted import FOLDER_MARKER, SPOILED_MAGIC, UNDO_SUFFIX, undo_path

Versions = dict[str, tuple[bytes | None, bytes | None]]  # the old and the new bytes, by file name
_CHANGED_SINCE_FIX = "it has changed since the fix, so nothing was undone"


def files_to_change(original: Artifact, edited: Artifact) -> list[Path]:
    target = refusals.real(refusals.local_path(original))
    if original.format is Format.GGUF:
        return [] if edited.content is original.content else [target]
    return [target / name for name in changed_documents(original, edited)]


def write_in_place(
    original: Artifact, edited: Artifact, older: tuple[str, ...] = (), progress: Display = silent
) -> Written:
    """If the user names a link, its target changes. A link inside a folder is replaced, as its target may be shared.

    `older` goes into the undo file; see `journal.FileChange`.
    """
    if not files_to_change(original, edited):
        return Written()
    path = refusals.local_path(original)
    target = refusals.real(path)
    with as_write_error(original.path), LockedFiles() as locked:
        writer = _Writer(locked, target, progress, older)
        writer.guard.check_model_in_place(path, (*original.parts, *original.documents))
        locked.lock(target)
        names = (writer.write_gguf if original.format is Format.GGUF else writer.write_documents)(original, edited)
    if names and path.is_symlink():
        writer.notices.append(f"it is a symbolic link, so {target} was changed")
    return Written(tuple(str(Path(original.path, name)) for name in names), tuple(writer.notices))


def undo(path: str, progress: Display = silent) -> Written:
    """Takes back the last fix, even if it or an earlier undo was interrupted. Refuses a file that has changed since."""
    path = path.removesuffix(UNDO_SUFFIX) or "."
    target = refusals.real(Path(path))
    with as_write_error(path), LockedFiles() as locked:
        locked.lock(target)
        undo_file = undo_path(target)
        locked.remove(partial_path(undo_file))
        if not (fixes := journal.load(undo_file)):
            raise WriteError(path, f"nothing to undo: there is no {undo_file}")
        *earlier, last = fixes
        writer = _Writer(locked, target, progress)
        notices = ["it was already as before the last fix"] if all(map(writer.is_undone, last)) else []
        paths = [str(Path(path, change.name)) for change in last if not writer.is_undone(change)]
        notices += writer.restore(last)
        journal.save(locked, undo_file, earlier)
    if earlier:
        notices.append(f"{len(earlier)} earlier {'fix remains' if len(earlier) == 1 else 'fixes remain'} to be undone")
    return Written(tuple(paths), tuple(notices))


@dataclass
class _Writer:
    """Changes or restores one locked file or folder. The `write_` methods return the names of the files changed."""

    locked: LockedFiles
    target: Path
    progress: Display
    older: tuple[str, ...] = ()
    notices: list[str] = field(default_factory=list)
    guard: WriteGuard = field(default_factory=WriteGuard)

    def write_gguf(self, original: Artifact, edited: Artifact) -> list[str]:
        self.guard.check_in_place(self.target)
        fd = self.locked.fd(self.target)
        head = read_unchanged_head(fd, original)
        if (header := new_header(original, edited, head)) is None:
            return []
        if len(head) == disk.size_of(fd):  # there is no tensor data to keep in place
            return self._write_files({"": (head, header.compact(len(head) == original.content.data_start))})
        old, new = plan_heads(fd, head, header)
        tail = Digest.sampled(fd, len(old), disk.size_of(fd) - len(old))
        with self._undoable([journal.describe(self.target, "", old, new, tail)], len(new) - len(old)):
            self.notices += swap_head(self.locked, self.target, len(old), new, self.progress)
        return [""]

    def write_documents(self, original: Artifact, edited: Artifact) -> list[str]:
        if os.path.exists(self.target / FOLDER_MARKER):
            raise WriteError(original.path, CHANGED_SINCE_READ)
        versions: Versions = {}
        for name, (old, new) in changed_documents(original, edited).items():
            self.guard.check_in_place(self.target, name)
            data = read_locked(self.locked, self.target / name)
            if (rewritten := new_bytes(self.target / name, data, old, new)) != data:
                versions[name] = data, rewritten
        return self._write_files(versions) if versions else []

    def _write_files(self, versions: Versions) -> list[str]:
        fix = [journal.describe(self.target / name, name, old, new) for name, (old, new) in versions.items()]
        for path in (self.target / name for name, (old, _) in versions.items() if old is not None):
            if path.is_symlink() or path.stat().st_nlink > 1:
                self.notices.append(f"{path.name} was a link, and the file that it shared is unchanged")
        contents = {name: None if new is None else Content(new) for name, (_, new) in versions.items()}
        with self._undoable(fix, sum(change.after.size for change in fix if change.after)):
            swap_files(self.locked, self.guard, self.target, contents)
        return list(versions)

    @contextmanager
    def _undoable(self, fix: Fix, growth: int) -> Iterator[None]:
        """Saves the undo file before the block runs. If the block fails, the fix is undone at once."""
        undo_file = undo_path(self.target)
        earlier = journal.load(undo_file)
        if earlier and all(map(self.is_undone, earlier[-1])):
            earlier.pop()  # that run was killed before it changed anything
        saved = sum(len(change.saved) for changes in (*earlier, fix) for change in changes)
        disk.require_space(self.target, saved + max(growth, 0))
        journal.save(self.locked, undo_file, [*earlier, [replace(change, older=self.older) for change in fix]])
        try:
            yield
        except BaseException as error:
            try:
                if isinstance(error, ChangedMeanwhileError):
                    # We have replaced nothing, so a file that differs now is somebody else's work, and stays.
                    fix = list(filter(self.is_undone, fix))
                self.restore(fix)
                journal.save(self.locked, undo_file, earlier)
            except (OSError, WriteError):
                cause = getattr(error, "strerror", None) or getattr(error, "cause", "interrupted")
                advice = f"run `tokcheck undo {shell_path(self.target)}`"
                raise WriteError(str(self.target), f"the write failed ({cause}); {advice}") from error
            raise

    def is_undone(self, change: FileChange) -> bool:
        if bool(change.name) != self.target.is_dir():
            raise WriteError(str(undo_path(self.target)), "this undo file was made for something else; delete it")
        refusals.refuse_escape(self.target, change.name)
        path = self.target / change.name
        if change.link is not None:
            return path.is_symlink() and str(path.readlink()) == change.link
        return self._matches(path, change.before, change.tail)

    def restore(self, fix: Fix) -> list[str]:
        """Puts back what the files held before `fix`, and returns notices for the user."""
        pending = [change for change in fix if not self.is_undone(change)]
        guard = WriteGuard()  # its own, since a failed fix has changed what the fix's guard saw
        for change in pending:
            guard.check_in_place(self.target, change.name, is_undo=True)
        if pending and pending[0].tail:
            head = pending[0].old_head(undo_path(self.target))
            return swap_head(self.locked, self.target, self._find_tail(pending[0], len(head)), head, self.progress)
        contents = {change.name: self._old_content(change) for change in pending}
        for change in fix:
            self.locked.remove(partial_path(self.target / change.name))
            if change.before is None and change not in pending:
                delete(self.locked, self.target, change.name)  # the file never came, but a subfolder may have
        if contents or os.path.exists(self.target / FOLDER_MARKER):
            swap_files(self.locked, guard, self.target, contents)
        return []

    def _matches(self, path: Path, head: Digest | None, tail: Digest | None) -> bool:
        if head is None:
            return not os.path.lexists(path)
        if not path.is_file() or path.stat().st_size != head.size + (tail.size if tail else 0):
            return False
        if tail is None:
            return Digest.of(read_locked(self.locked, path) or b"") == head
        fd = self.locked.fd(path)
        return Digest.of(disk.read_at(fd, 0, head.size)) == head and Digest.sampled(fd, head.size, tail.size) == tail

    def _old_content(self, change: FileChange) -> Content | None:
        if not self._matches(self.target / change.name, change.after, None):
            raise WriteError(str(self.target / change.name), _CHANGED_SINCE_FIX)
        return Content(change.old_head(undo_path(self.target)), change.mode, change.link) if change.before else None

    def _find_tail(self, change: FileChange, old_size: int) -> int:
        """Where the GGUF's tail starts now, which depends on how far the fix got. Cuts off a failed insert's blocks."""
        assert change.after and change.tail
        fd, tail = self.locked.fd(self.target), change.tail
        if self._matches(self.target, change.after, tail):
            return change.after.size
        start = disk.size_of(fd) - tail.size
        if disk.read_at(fd, 0, len(SPOILED_MAGIC)) == SPOILED_MAGIC and start in (old_size, change.after.size):
            if Digest.sampled(fd, start, tail.size) == tail:
                return start
            # ext4 lengthens a file before it shifts the blocks, and can fail between the two.
            if start > old_size and Digest.sampled(fd, old_size, tail.size) == tail:
                os.ftruncate(fd, old_size + tail.size)
                return old_size
        raise WriteError(str(self.target), _CHANGED_SINCE_FIX)
