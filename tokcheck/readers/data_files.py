"""Streams the rows of a data file or a folder of them, and keeps count of how far it has read."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import TextIO

from tokcheck.model.errors import ReadError
from tokcheck.readers.columnar import COLUMNAR_SUFFIXES, read_columnar
from tokcheck.readers.rows import ROW_SUFFIXES, DataRow, read_rows
from tokcheck.readers.text import HEAD_BYTES, encoding_of, refuse_foreign, refuse_lfs_pointer
from tokcheck.sources.local import describe_os_error

_LONGEST_PARAGRAPH = 1 << 16
# `datasets` writes these beside the rows.
_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


def holds_rows(file: Path) -> bool:
    """Whether a trainer would take this file of a folder for data."""
    return file.suffix.lower() in (*ROW_SUFFIXES, *COLUMNAR_SUFFIXES, ".txt") and file.name not in _DESCRIPTIONS


class DataFiles:
    """Yields each row with its file's path. `position` counts the bytes read so far, out of `size`.

    In a file of plain text, each paragraph is a row.
    """

    def __init__(self, path: str, columns: Collection[str], is_wanted: Callable[[Path], bool] = lambda _: True) -> None:
        """A table's header is the first line with one of `columns`. `is_wanted` chooses among a folder's files."""
        self.path, self._columns, self.position = path, columns, 0
        # The files of a folder that were passed over, each with the reason.
        self.unread_files: dict[str, str] = {}
        try:
            self._files = sorted(filter(is_wanted, _walk(Path(path)))) if os.path.isdir(path) else [Path(path)]
            self.size = sum(file.stat().st_size for file in self._files)
        except (OSError, ValueError) as error:
            raise ReadError(path, describe_os_error(error)) from error

    def __iter__(self) -> Iterator[tuple[str, DataRow]]:
        done = 0
        for file in self._files:
            name = str(file)
            try:
                with file.open("rb") as raw:
                    for row in self._rows(file, raw):
                        self.position = done + (raw.tell() if not raw.closed and raw.seekable() else 0)
                        yield name, row
                done += file.stat().st_size
            except UnicodeError as error:
                raise ReadError(name, "not UTF-8 text; save it as UTF-8") from error
            except OSError as error:
                raise ReadError(name, describe_os_error(error)) from error

    def _rows(self, file: Path, raw: io.BufferedReader) -> Iterator[DataRow]:
        head, suffix = raw.peek(HEAD_BYTES)[:HEAD_BYTES], file.suffix.lower()
        refuse_lfs_pointer(str(file), head)
        if suffix not in COLUMNAR_SUFFIXES and not _is_binary(head):
            stream = io.TextIOWrapper(raw, encoding_of(head))
            yield from read_rows(stream, str(file), self._columns) if suffix in ROW_SUFFIXES else _paragraphs(stream)
            return
        try:
            if suffix not in COLUMNAR_SUFFIXES:
                refuse_foreign(str(file), head)
                raise ReadError(str(file), "not a text file")
            yield from read_columnar(raw, str(file))
        except ReadError as error:
            if not os.path.isdir(self.path):
                raise
            self.unread_files[str(file)] = error.cause  # a folder may hold images and the like


def _is_binary(head: bytes) -> bool:
    """Zero bytes mark a binary file, unless they are part of valid UTF-16 or UTF-32."""
    text = head.decode(encoding_of(head), "replace")
    return "\0" in text or (b"\0" in head and "\ufffd" in text[:-1])  # `head` may end inside a character


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (path for name in names if not name.startswith(".") and (path := Path(parent, name)).is_file())


def _paragraphs(stream: TextIO) -> Iterator[DataRow]:
    """A paragraph keeps the blank lines after it, since tokenizers differ on those too."""
    lines: list[str] = []
    size, number, first = 0, 1, 1
    while line := stream.readline(_LONGEST_PARAGRAPH):
        if size >= _LONGEST_PARAGRAPH or (lines and lines[-1].isspace() and not line.isspace()):
            yield DataRow(first, "".join(lines))
            lines, size = [], 0
        if lines or not line.isspace():
            first = first if lines else number
            lines.append(line)
            size += len(line)
        number += line.endswith("\n")
    if lines:
        yield DataRow(first, "".join(lines))
