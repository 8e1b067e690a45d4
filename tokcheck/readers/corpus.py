"""Streams the documents of a corpus, and keeps count of what it could not read."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from tokcheck.model.errors import ReadError
from tokcheck.readers.row_texts import TEXT_FIELDS, MissingFieldError, UnknownRowError, texts_of
from tokcheck.readers.rows import ROW_SUFFIXES, read_rows
from tokcheck.readers.text import HEAD_BYTES, encoding_of, refuse_foreign, refuse_lfs_pointer
from tokcheck.sources.local import describe_os_error

_LONGEST_PARAGRAPH = 1 << 16
_MOST_LISTED = 5


@dataclass(frozen=True)
class UnreadRow:
    path: str
    row: int
    reason: str


@dataclass
class Unread:
    """What was left out. All is counted, and the first few are listed. The JSON report uses these field names."""

    unread_rows: int = 0
    first_unread_rows: list[UnreadRow] = field(default_factory=list)
    unread_files: int = 0
    first_unread_files: list[str] = field(default_factory=list)

    def add_row(self, path: str, number: int, reason: str) -> None:
        self.unread_rows += 1
        if self.unread_rows <= _MOST_LISTED:
            self.first_unread_rows.append(UnreadRow(path, number, reason))

    def add_file(self, path: str) -> None:
        self.unread_files += 1
        if self.unread_files <= _MOST_LISTED:
            self.first_unread_files.append(path)


class Corpus:
    """Can be iterated once. `position` counts the bytes read so far, out of `size`."""

    def __init__(self, path: str, field: str | None = None) -> None:
        self.path, self._field, self.position = path, field, 0
        self.unread = Unread()
        try:
            self._files = sorted(_walk(Path(path))) if os.path.isdir(path) else [Path(path)]
            self.size = sum(file.stat().st_size for file in self._files)
        except (OSError, ValueError) as error:
            raise ReadError(path, describe_os_error(error)) from error

    def __iter__(self) -> Iterator[str]:
        done = 0
        for file in self._files:
            try:
                with file.open("rb") as raw:
                    for document in self._documents(file, raw):
                        self.position = done + (raw.tell() if not raw.closed and raw.seekable() else 0)
                        if document:
                            yield document
                done += file.stat().st_size
            except UnicodeError as error:
                raise ReadError(str(file), "not UTF-8 text; save it as UTF-8") from error
            except OSError as error:
                raise ReadError(str(file), describe_os_error(error)) from error

    def _documents(self, file: Path, raw: io.BufferedReader) -> Iterator[str]:
        head = raw.peek(HEAD_BYTES)[:HEAD_BYTES]
        if _is_binary(head):
            if os.path.isdir(self.path):
                self.unread.add_file(str(file))  # a folder may hold images and the like
                return
            refuse_foreign(str(file), head)
            raise ReadError(str(file), "not a text file")
        refuse_lfs_pointer(str(file), head)
        stream = io.TextIOWrapper(raw, encoding_of(head))
        yield from self._rows(stream, str(file)) if file.suffix.lower() in ROW_SUFFIXES else _paragraphs(stream)

    def _rows(self, stream: TextIO, path: str) -> Iterator[str]:
        """A row is one document, with a line for each of its texts."""
        for row in read_rows(stream, path, [self._field] if self._field else TEXT_FIELDS):
            if row.problem:
                self.unread.add_row(path, row.number, row.problem)
                continue
            try:
                yield "\n".join(texts_of(row.value, self._field))
            except MissingFieldError as error:
                self.unread.add_row(path, row.number, f"{error}; name one with --corpus-field")
            except UnknownRowError as error:
                self.unread.add_row(path, row.number, str(error))


def _is_binary(head: bytes) -> bool:
    """Zero bytes mark a binary file, unless they are part of valid UTF-16 or UTF-32."""
    text = head.decode(encoding_of(head), "replace")
    return "\0" in text or (b"\0" in head and "\ufffd" in text[:-1])  # `head` may end inside a character


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (path for name in names if not name.startswith(".") and (path := Path(parent, name)).is_file())


def _paragraphs(stream: TextIO) -> Iterator[str]:
    """A paragraph keeps the blank lines after it, since tokenizers differ on those too."""
    lines: list[str] = []
    size = 0
    while line := stream.readline(_LONGEST_PARAGRAPH):
        if size >= _LONGEST_PARAGRAPH or (lines and lines[-1].isspace() and not line.isspace()):
            yield "".join(lines)
            lines, size = [], 0
        if lines or not line.isspace():
            lines.append(line)
            size += len(line)
    yield "".join(lines)
