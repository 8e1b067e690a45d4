"""The undo file: a stack of fixes, each with the bytes that it replaced. See docs/reference/undo-format.md."""

from __future__ import annotations

import hashlib
import json
import re
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tokcheck.fix.storage import disk
from tokcheck.fix.storage.documents import is_plain_name
from tokcheck.fix.storage.locking import LockedFiles, partial_path, set_mode
from tokcheck.model.errors import WriteError
from tokcheck.model.limits import MAX_DOCUMENT_BYTES

VERSION = 1
_SAMPLES, _SAMPLE_BYTES = 64, 4096


@dataclass(frozen=True)
class Digest:
    size: int
    sha256: str

    @classmethod
    def of(cls, data: bytes) -> Digest:
        return cls(len(data), hashlib.sha256(data).hexdigest())

    @classmethod
    def sampled(cls, fd: int, start: int, size: int) -> Digest:
        """Hashes evenly spaced samples, because hashing gigabytes of tensor data would take too long."""
        last = max(size - _SAMPLE_BYTES, 0)
        offsets = (start + last * i // (_SAMPLES - 1) for i in range(_SAMPLES))
        return cls(size, cls.of(b"".join(disk.read_at(fd, at, min(size, _SAMPLE_BYTES)) for at in offsets)).sha256)


@dataclass(frozen=True)
class FileChange:
    """A file is a head, which is replaced, and a tail, which stays. Only a GGUF with tensors has a tail."""

    name: str  # within a folder, or "" if the model is one file
    before: Digest | None  # of the head; None for no file
    after: Digest | None
    tail: Digest | None
    mode: int | None
    link: str | None  # where the name pointed, if it was a symbolic link
    saved: bytes  # the old head, compressed
    # For a command that was given several models: the checksums of the undo files that they had before it.
    older: tuple[str, ...] = ()

    def old_head(self, journal: Path) -> bytes:
        try:
            head = zlib.decompressobj().decompress(self.saved, 2 * MAX_DOCUMENT_BYTES)
        except zlib.error:
            raise _damaged(journal) from None
        if Digest.of(head) != self.before:
            raise _damaged(journal)
        return head


Fix = list[FileChange]


def describe(path: Path, name: str, old: bytes | None, new: bytes | None, tail: Digest | None = None) -> FileChange:
    before, after = (None if head is None else Digest.of(head) for head in (old, new))
    mode = None if old is None else path.stat().st_mode & 0o777
    link = str(path.readlink()) if path.is_symlink() else None
    return FileChange(name, before, after, tail, mode, link, b"" if old is None else zlib.compress(old, 1))


def load(journal: Path) -> list[Fix]:
    """Returns the fixes, oldest first."""
    if not journal.exists():
        return []
    data = journal.read_bytes()
    opening = re.match(rb"tokcheck-undo (\d{1,9})\n", data)
    if opening and int(opening[1]) > VERSION:
        raise WriteError(str(journal), f"this undo file has format {int(opening[1])}; upgrade tokcheck to use it")
    stated, _, body = data[opening.end() if opening else 0 :].partition(b"\n")
    if not opening or stated != Digest.of(body).sha256.encode():
        raise _damaged(journal)
    try:
        return _parse(body)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _damaged(journal) from None


def checksum(journal: Path) -> str | None:
    """Identifies the undo file as it is now, from its second line alone. None if it cannot be read."""
    try:
        with disk.opened(journal) as fd:
            found = re.match(rb"tokcheck-undo \d+\n([0-9a-f]{64})\n", disk.read_at(fd, 0, 128))
    except OSError:
        return None
    return found[1].decode() if found else None


def save(locked: LockedFiles, journal: Path, fixes: list[Fix]) -> None:
    """Replaces the undo file atomically and syncs it. With no fixes left, it deletes the file."""
    if not fixes:
        locked.remove(partial_path(journal))
        locked.remove(journal)
        disk.sync_folder(journal.parent)
        return
    changes = [change for fix in fixes for change in fix]
    index = {"fixes": [list(map(_entry, fix)) for fix in fixes]}
    body = b"".join([json.dumps(index).encode(), b"\n", *(change.saved for change in changes)])
    with locked.partial(journal) as partial:
        # It holds part of the model, so others may read it only if they may read the model.
        if any(change.mode is not None and not change.mode & 0o004 for change in changes):
            set_mode(partial, 0o600)
        disk.write_at(locked.fd(partial), 0, f"tokcheck-undo {VERSION}\n{Digest.of(body).sha256}\n".encode() + body)
        locked.move(partial, journal)


def _entry(change: FileChange) -> dict[str, object]:
    entry = {**asdict(change), "saved": len(change.saved)}
    # An empty field is left out, so that an earlier release's undo file keeps its checksum when it is saved again.
    if not change.older:
        del entry["older"]
    return entry


def _parse(body: bytes) -> list[Fix]:
    index, _, saved = body.partition(b"\n")
    fixes: list[Fix] = []
    position = 0
    for entries in json.loads(index)["fixes"]:
        fixes.append([])
        for entry in entries:
            before, after, tail = (entry[key] and Digest(**entry[key]) for key in ("before", "after", "tail"))
            if not is_plain_name(entry["name"]) or (tail and not (before and after)):
                raise ValueError(entry["name"])
            start, position = position, position + entry["saved"]
            change = FileChange(entry["name"], before, after, tail, entry["mode"], entry["link"], saved[start:position])
            fixes[-1].append(replace(change, older=tuple(map(str, entry.get("older", ())))))
    return fixes


def _damaged(journal: Path) -> WriteError:
    return WriteError(str(journal), "this undo file is damaged; restore it, or delete it and give up its fixes")
