"""Streams the documents of a corpus: plain text, JSON Lines and CSV."""

from __future__ import annotations

import csv
import io
import json
import os
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from tokcheck.model import limits
from tokcheck.model.display import listing
from tokcheck.model.errors import ReadError
from tokcheck.readers.foreign import HEAD_BYTES, describe_foreign
from tokcheck.readers.text import encoding_of
from tokcheck.sources.local import describe_os_error

_TEXT_FIELDS = ("text", "content", "prompt", "messages", "conversations")
_LONGEST_PARAGRAPH = 1 << 16
_LONGEST_RECORD = 64 * limits.MIB
_HEADER_SEARCH_LINES = 20


class Corpus:
    """`position` counts the bytes read so far, out of `size`."""

    def __init__(self, path: str, field: str | None = None) -> None:
        self.path, self._field, self.position = path, field, 0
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
        encoding = encoding_of(head)[0]
        if b"\0" in head and not encoding.startswith(("utf-16", "utf-32")):
            if os.path.isdir(self.path):
                return  # a folder may hold images and the like
            raise ReadError(str(file), describe_foreign(head) or "not a text file")
        if head.startswith(b"version https://git-lfs"):
            raise ReadError(str(file), describe_foreign(head) or "")
        stream = io.TextIOWrapper(raw, encoding)
        suffix = file.suffix.lower()
        if suffix in (".jsonl", ".ndjson"):
            yield from _json_lines(stream, str(file), self._field)
        elif suffix in (".csv", ".tsv"):
            yield from _csv_cells(stream, str(file), self._field)
        else:
            yield from _paragraphs(stream)


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (path for name in names if not name.startswith(".") and (path := Path(parent, name)).is_file())


def _lines(stream: TextIO, path: str) -> Iterator[str]:
    while line := stream.readline(_LONGEST_RECORD + 1):
        limits.refuse_above(_LONGEST_RECORD, len(line), "characters in one line", path)
        yield line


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


def _json_lines(stream: TextIO, path: str, field: str | None) -> Iterator[str]:
    for number, line in enumerate(_lines(stream, path), 1):
        if line.isspace():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise ReadError(path, f"line {number:,} is not one JSON value") from error
        if isinstance(record, Mapping):
            record = record[_choose(list(record), field, path, f"line {number:,} has no")]
        yield _text_of(record)


def _text_of(value: Any) -> str:
    """A conversation counts as its messages, a line each."""
    if isinstance(value, list):
        turns = (item.get("content", item.get("value")) if isinstance(item, Mapping) else item for item in value)
        return "\n".join(_text_of(turn) for turn in turns if isinstance(turn, str))
    return "" if value is None else str(value).encode("utf-8", "replace").decode()


def _csv_cells(stream: TextIO, path: str, field: str | None) -> Iterator[str]:
    lines = _lines(stream, path)
    start = list(islice(lines, _HEADER_SEARCH_LINES))
    wanted = {field.lower()} if field else set(_TEXT_FIELDS)
    layouts = [(place, delimiter) for place in range(len(start)) for delimiter in ",;\t|"]
    old_limit = csv.field_size_limit(_LONGEST_RECORD)
    try:
        # Spreadsheets put titles above the header, and use the delimiter of their locale.
        found = (at for at in layouts if wanted & _names(start[at[0]], at[1]))
        place, delimiter = next(found, (0, "\t" if path.lower().endswith(".tsv") else ","))
        rows = csv.reader(chain(start[place:], lines), delimiter=delimiter)
        if not (header := next(rows, [])):
            return
        column = header.index(_choose(header, field, path, "the header has no"))
        yield from (row[column] for row in rows if column < len(row) and row != header)
    except csv.Error as error:
        raise ReadError(path, f"invalid CSV: {error}") from error
    finally:
        csv.field_size_limit(old_limit)


def _names(line: str, delimiter: str) -> set[str]:
    return {cell.strip().lower() for cell in next(csv.reader([line], delimiter=delimiter), [])}


def _choose(names: list[str], field: str | None, path: str, lacks: str) -> str:
    by_plain_name = {name.strip().lower(): name for name in reversed(names)}
    for wanted in (field.lower(),) if field else _TEXT_FIELDS:
        if wanted in by_plain_name:
            return by_plain_name[wanted]
    raise ReadError(path, f"{lacks} field {field or 'text'!r}, only {listing(names, 8)}; name one with --corpus-field")
