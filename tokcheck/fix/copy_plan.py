"""The files that make up a copy, each as a new head and the rest of an input file."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

from tokcheck.fix import disk, places
from tokcheck.fix.contents import changed_documents, new_bytes
from tokcheck.fix.gguf_bytes import new_header, read_unchanged_head
from tokcheck.fix.holding import PARTIAL_SUFFIX, set_mode
from tokcheck.fix.tensor_bytes import with_added_tensors
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import WriteError
from tokcheck.model.progress import Advance
from tokcheck.readers.gguf_shards import shards_of
from tokcheck.sources.interrupted import UNDO_SUFFIX


@dataclass(frozen=True)
class Piece:
    source: Path | None  # None for a new file
    status: os.stat_result | None
    head: bytes = b""
    tail_start: int = 0  # in the source
    fd: int | None = None  # of the source, where the head was made from this very file
    appendix: bytes = b""

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def tail_size(self) -> int:
        return 0 if self.status is None or self.is_folder else self.status.st_size - self.tail_start

    @property
    def stored_size(self) -> int:
        return len(self.head) + (min(self.tail_size, disk.stored_size(self.status)) if self.status else 0)

    def write_tail(self, path: Path, advance: Advance) -> None:
        (path if self.is_folder else path.parent).mkdir(parents=True, exist_ok=True)
        if self.is_folder:
            return
        with disk.opened(path, os.O_WRONLY | os.O_CREAT) as target:
            if self.status:
                set_mode(path, self.status.st_mode | 0o600)
            if self.source and self.tail_size:
                with disk.opened(self.source) if self.fd is None else nullcontext(self.fd) as source:
                    disk.copy_tail(source, self.tail_start, target, len(self.head), advance)

    def patch(self, path: Path, offset: int, data: bytes) -> None:
        if not 0 <= offset - self.tail_start <= self.tail_size - len(data):
            raise WriteError(str(self.source), f"a patch at offset {offset:,} lies outside its data")
        with disk.opened(path, os.O_WRONLY) as target:
            disk.write_at(target, offset - self.tail_start + len(self.head), data)

    def finish(self, path: Path) -> None:
        if self.appendix:
            with disk.opened(path, os.O_WRONLY) as target:
                disk.write_at(target, len(self.head) + self.tail_size, self.appendix)
        if self.head:
            with disk.opened(path, os.O_WRONLY) as target:
                disk.write_at(target, 0, self.head)
        if self.status:
            set_mode(path, self.status.st_mode | (0o700 if self.is_folder else 0))


def pieces_of(original: Artifact, edited: Artifact, sources: ExitStack) -> dict[str, Piece]:
    """By name within the output; "" for a lone file."""
    path = places.local_path(original)
    if original.format is Format.GGUF:
        first, others = _gguf(path, original, edited, sources), _other_shards(original)
        return {path.name: first, **others} if others else {"": first}
    changes = changed_documents(original, edited)
    pieces = dict(_walk(path, "", ())) if original.format is Format.FOLDER else {"": Piece(path, path.stat())}
    for name, (old, new) in changes.items():
        known = pieces.pop(name, Piece(None, None))
        data = known.source.read_bytes() if known.source else None
        if (head := new_bytes(path / name, data, old, new)) is not None:
            pieces[name] = Piece(known.source, known.status, head, known.tail_size)
    return pieces


def _gguf(path: Path, original: Artifact, edited: Artifact, sources: ExitStack) -> Piece:
    # While we have it open, no other fixer shifts its data.
    fd = sources.enter_context(disk.opened(path))
    head = read_unchanged_head(fd, original)
    edited, appendix = with_added_tensors(original, edited, disk.size_of(fd) - len(head))
    header = new_header(original, edited, head)
    new_head = header.compact(bool(appendix) or len(head) == original.content.data_start) if header else head
    return Piece(path, os.fstat(fd), new_head, len(head), fd, appendix)


def _other_shards(original: Artifact) -> dict[str, Piece]:
    shards = shards_of(original)
    if shards.unusable:
        causes = "; ".join(f"{name}: {cause}" for name, cause in list(shards.unusable.items())[:3])
        raise WriteError(original.path, f"the split model cannot be copied whole ({causes})")
    paths = [shard.blob.local_path for shard in shards.found[1:] if shard.blob and shard.blob.local_path]
    return {path.name: Piece(path, path.stat()) for path in paths}


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[tuple[str, Piece]]:
    if places.real(folder) in ancestors:
        raise WriteError(str(folder), "it links to a folder that holds it, so the copy would never end")
    for path in sorted(folder.iterdir()):
        if path.name == ".git" or path.name.endswith((UNDO_SUFFIX, PARTIAL_SUFFIX)):
            continue
        if not path.is_file() and not path.is_dir():
            raise WriteError(str(path), "it cannot be copied: a broken link, or not a regular file")
        yield prefix + path.name, Piece(path, path.stat())
        if path.is_dir():
            yield from _walk(path, f"{prefix}{path.name}/", (*ancestors, places.real(folder)))
