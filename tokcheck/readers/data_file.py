"""Tells the format of one data file, and streams its rows."""

from __future__ import annotations

import io
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import IO, Any, TextIO, cast

from tokcheck.model.errors import ReadError, TokcheckError
from tokcheck.readers.columnar import COLUMNAR_KINDS, read_columnar
from tokcheck.readers.compression import codec_of, without_codec
from tokcheck.readers.rows import DataRow, Frame, read_rows, with_bad_bytes_named
from tokcheck.readers.text import HEAD_BYTES, encoding_of, refuse_foreign, refuse_lfs_pointer
from tokcheck.sources.local import describe_os_error

KIND_BY_SUFFIX = {
    **dict.fromkeys((".jsonl", ".ndjson", ".jl"), "JSON Lines"),
    ".json": "JSON",
    ".csv": "CSV",
    ".tsv": "TSV",
    ".txt": "text",
    ".parquet": "Parquet",
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "Arrow"),
}
_STARTS_AS_JSON = re.compile(r'\s*(\[\s*)*\{\s*"[^"\n]*"\s*:')
_LONGEST_PARAGRAPH = 1 << 16


def kind_named_by(name: str) -> str | None:
    return KIND_BY_SUFFIX.get(PurePath(without_codec(name)).suffix.lower())


class DataFile:
    """A file, or a member of a zip archive. In plain text, each paragraph is a row.

    With `finds_json`, a file that starts as JSON does is read as that, unless its name says another format with rows.
    """

    def __init__(self, name: str, raw: IO[bytes], finds_json: bool) -> None:
        self.name = name
        with self._reading():
            self.codec = codec_of(_head_of(raw))
            self._bytes = self.codec.open(raw, "rb") if self.codec else raw
            self._head = _head_of(self._bytes)
        refuse_lfs_pointer(name, self._head)
        self._encoding, self.named_kind = encoding_of(self._head), kind_named_by(name)
        self._start = self._head.decode(self._encoding, "replace")
        kind = next((kind for magic, kind in COLUMNAR_KINDS.items() if self._head.startswith(magic)), self.named_kind)
        if kind in (None, "text") and finds_json and _STARTS_AS_JSON.match(self._start):
            kind = "JSON" if self._start.lstrip().startswith("[") else "JSON Lines"
        self.frame = Frame(kind or "text")

    @property
    def is_columnar(self) -> bool:
        return self.frame.kind in COLUMNAR_KINDS.values()

    @property
    def is_binary(self) -> bool:
        """Zero bytes mark a binary file, unless they are part of valid UTF-16 or UTF-32."""
        has_zeros = "\0" in self._start or (b"\0" in self._head and "\ufffd" in self._start[:-1])  # it may end mid-way
        return has_zeros and not self.is_columnar

    def rows(self, columns: Collection[str]) -> Iterator[DataRow]:
        """A table's header is the first line with one of `columns`."""
        if self.is_binary:
            refuse_foreign(self.name, self._head)
            raise ReadError(self.name, "not a text file")
        with self._reading():
            if self.is_columnar:
                yield from read_columnar(self._bytes, self.name, self.frame)
                return
            # Line ends inside a table's cells are part of their values.
            newline = "" if self.frame.kind in ("CSV", "TSV") else None
            stream = io.TextIOWrapper(cast(Any, self._bytes), self._encoding, "surrogateescape", newline)
            is_text = self.frame.kind == "text"
            rows = _paragraphs(stream) if is_text else read_rows(stream, self.name, columns, self.frame)
            yield from map(with_bad_bytes_named, rows)

    def assumptions(self) -> Iterator[str]:
        """What its name left open. Each completes "it was read as", and is known once the rows have been read."""
        frame = self.frame
        if frame.kind == "text":
            yield "plain text, with a row for each paragraph"
        elif frame.wrapper:
            yield f'the list under `{frame.wrapper}`, which `datasets` takes with `field="{frame.wrapper}"`'
        elif not frame.kind.startswith(self.named_kind or "text"):
            yield f"{frame.kind}, by how it starts"
        if frame.header and frame.delimiter != ("\t" if frame.kind == "TSV" else ","):
            yield f"cells that {frame.delimiter!r} separates"
        if not self.is_columnar and not self._encoding.startswith("utf-8"):
            yield f"{self._encoding.upper()}, where `datasets` expects UTF-8"

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (TokcheckError, MemoryError):
            raise
        except UnicodeError as error:
            raise ReadError(self.name, "not UTF-8 text; save it as UTF-8") from error
        except Exception as error:  # each library for compression has errors of its own
            if isinstance(error, OSError) and error.errno:
                raise ReadError(self.name, describe_os_error(error)) from error
            raise ReadError(self.name, f"it is damaged or cut short: {error}") from error


def _head_of(stream: Any) -> bytes:
    """It takes nothing from the stream, which may be a pipe."""
    return bytes(stream.peek(HEAD_BYTES)[:HEAD_BYTES])


def _paragraphs(stream: TextIO) -> Iterator[DataRow]:
    """A paragraph keeps the blank lines after it, since tokenizers differ on those too."""
    lines: list[str] = []
    size, number, first = 0, 1, 1
    while line := stream.readline(_LONGEST_PARAGRAPH):
        if size >= _LONGEST_PARAGRAPH or (lines and lines[-1].isspace() and not line.isspace()):
            yield _paragraph(first, lines)
            lines, size = [], 0
        if lines or not line.isspace():
            first = first if lines else number
            lines.append(line)
            size += len(line)
        number += line.endswith("\n")
    if lines:
        yield _paragraph(first, lines)


def _paragraph(number: int, lines: list[str]) -> DataRow:
    text = "".join(lines)
    return DataRow(number, text, stored=text)
