"""Streams the rows of a data file, one at a time: JSON Lines, a JSON array, CSV or TSV.

What a row means is left to the caller. A file whose rows cannot be told apart raises `ReadError`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec, module_from_spec
from itertools import chain, count, islice, tee
from typing import Any, NamedTuple, TextIO

from tokcheck.model import limits
from tokcheck.model.errors import ReadError

NOT_JSON = "it is not valid JSON"
_LONGEST_ROW = 64 * limits.MIB
_CHUNK = 1 << 16
# No JSON literal or escape is longer, so a parse that stops further from the end of a chunk was not cut short by it.
_LONGEST_LITERAL = 16
_HEADER_SEARCH_LINES = 20
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
# The rows may be one list in an object, after keys that describe the set.
_WRAPPER = re.compile(
    r'\s*\{(?:\s*"[^"]*"\s*:\s*(?:"[^"]*"|[\w.+-]+|\{[^{}]*\})\s*,)*'
    r'\s*"(data|dataset|examples|instances|items|records|rows|samples|train)"\s*:\s*(?=\[)'
)
_SECOND_OBJECT = re.compile(r"\}\s*\n\{")
# What Python's `surrogateescape` makes of a byte that it cannot decode.
_BAD_BYTE = re.compile("[\udc80-\udcff]")
_CELL_WITH_DOUBLED_QUOTE = re.compile(r'(?:^|\t)"[^\t"]*""')


def _own_csv_module() -> Any:
    """The limit on a cell's length belongs to the module, so raising it on the shared one affects other threads."""
    spec = find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(_LONGEST_ROW)
    return module


csv = _own_csv_module()


class DataRow(NamedTuple):
    number: int  # the line on which it starts, or its place in a JSON array; both count from 1
    value: Any  # a table's row is a dict by column name
    problem: str = ""  # why there is no value
    stored: Any = None  # as the file holds it, which for a text format is its text


@dataclass
class Frame:
    """What a file holds around its rows, so that a copy can have the same. It is filled in as the file is read."""

    kind: str  # "JSON Lines", "JSON", "CSV", "TSV", "text", or one of the columnar kinds
    is_array: bool = False
    wrapper: str = ""  # the key under which an object holds the array
    opening: str = ""  # that object's text before the array
    closing: str = ""  # and after it
    header: Sequence[str] = ()
    delimiter: str = ","
    is_quoted: bool = True
    schema: Any = None  # pyarrow's


def with_bad_bytes_named(row: DataRow) -> DataRow:
    if row.stored.isascii() or not (found := _BAD_BYTE.search(row.stored)):
        return row
    problem = f"it is not UTF-8: it has the byte 0x{ord(found[0]) - 0xDC00:02x} after {found.start():,} characters"
    return DataRow(row.number, None, problem, row.stored)


def plain_name(name: str) -> str:
    """Field names match whatever their case and the spaces around them."""
    return name.strip().lower()


def read_rows(stream: TextIO, path: str, columns: Collection[str], frame: Frame) -> Iterator[DataRow]:
    """A table's header is the first line that has one of `columns`."""
    names = {plain_name(name) for name in columns}
    if frame.kind in ("CSV", "TSV"):
        return _table_rows(stream, path, names, frame)
    values = _JsonValues(stream, path, names, frame)
    return values.rows() if frame.kind == "JSON" else _json_lines(stream, path, values)


def _lines(stream: TextIO, path: str) -> Iterator[str]:
    for number in count(1):
        if not (line := stream.readline(_LONGEST_ROW + 1)):
            return
        if len(line) > _LONGEST_ROW:
            raise ReadError(path, f"line {number:,} is past tokcheck's limit of {_LONGEST_ROW:,} characters")
        yield line


def _json_lines(stream: TextIO, path: str, values: _JsonValues) -> Iterator[DataRow]:
    for number, line in enumerate(_lines(stream, path), 1):
        if line.isspace():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            if number == 1 and (line.startswith("[") or line.strip() == "{") and stream.seekable():
                stream.seek(0)  # indented JSON, saved under the wrong suffix
                yield from values.rows()
                return
            cause = (
                f"{error.msg.lower().removesuffix(' at')} at column {error.colno}"
                if isinstance(error, json.JSONDecodeError)
                else ""
            )
            yield DataRow(
                number, None, f"{NOT_JSON} ({cause or 'a number is too long, or the nesting too deep'})", line
            )
        else:
            yield DataRow(number, value, stored=line)


class _JsonValues:
    """A .json file holds an array of rows, or one row after another as `datasets` writes it. It is read in chunks."""

    def __init__(self, stream: TextIO, path: str, columns: set[str], frame: Frame) -> None:
        self._stream, self._path, self._columns, self._frame = stream, path, columns, frame
        self._text, self._at, self._line = "", 0, 1
        self._decoder = json.JSONDecoder()

    def rows(self) -> Iterator[DataRow]:
        places, frame = count(1), self._frame
        frame.kind = "JSON"
        found = _WRAPPER.match(self._text, self._at) if self._peek() else None
        if found and found[1] not in self._columns and not _SECOND_OBJECT.search(self._text):
            frame.wrapper, frame.opening = found[1], found[0]
            self._move_to(found.end())
        while first := self._peek():
            if first != "[":
                yield self._row(self._line)
                continue
            frame.is_array = True
            yield from self._items(places)
            if frame.wrapper:
                return self._close_wrapper()

    def _close_wrapper(self) -> None:
        while self._read_more():
            pass
        self._frame.closing = self._text[self._at :]
        try:
            rest = json.loads('{"":0' + self._frame.closing)
        except (ValueError, RecursionError):
            raise self._invalid("the object around the rows does not end properly") from None
        if other := next((key for key, value in rest.items() if isinstance(value, list) and value), None):
            cause = f"it holds lists under both {self._frame.wrapper!r} and {other!r}; save each as a file of its own"
            raise ReadError(self._path, cause)

    def _items(self, places: Iterator[int]) -> Iterator[DataRow]:
        self._move_to(self._at + 1)
        while self._peek() != "]":
            yield self._row(next(places))
            if (separator := self._peek()) == ",":
                self._move_to(self._at + 1)
            elif separator != "]":
                raise self._invalid("expecting ',' or ']'" if separator else "the file ends inside its array")
        self._move_to(self._at + 1)

    def _peek(self) -> str:
        """Moves to the next character that is not white space, and returns it. It is empty at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._move_to(len(self._text))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def _row(self, number: int) -> DataRow:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                if may_be_cut and self._read_more():
                    continue
                self._move_to(error.pos)
                raise self._invalid(error.msg.lower().removesuffix(" at").removesuffix(" starting")) from error
            except (ValueError, RecursionError) as error:
                raise self._invalid("a number is too long, or the nesting too deep") from error
            # A number at the end of a chunk may go on in the next.
            if not (self._is_near_end(end) and self._read_more()):
                row = DataRow(number, value, stored=self._text[self._at : end])
                self._move_to(end)
                return row

    def _is_near_end(self, position: int) -> bool:
        return len(self._text) - position < _LONGEST_LITERAL

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long row is parsed only a few times."""
        rest = self._text[self._at :]
        limits.refuse_above(_LONGEST_ROW, len(rest), f"characters in the row on line {self._line:,}", self._path)
        if more := self._stream.read(max(len(rest), _CHUNK)):
            self._text, self._at = rest + more, 0
        return bool(more)

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _invalid(self, cause: str) -> ReadError:
        return ReadError(self._path, f"invalid JSON on line {self._line:,}: {cause}")


def _table_rows(stream: TextIO, path: str, columns: set[str], frame: Frame) -> Iterator[DataRow]:
    lines = _lines(stream, path)
    start = list(islice(lines, _HEADER_SEARCH_LINES))
    place, delimiter, header = _find_header(start, frame.kind, columns)
    for number, line in enumerate(start[:place], 1):
        # A title fills a cell or so. A line as full as the header is more likely to be data.
        if sum(map(bool, _cells(line, delimiter))) >= max(len(header), 2):
            yield DataRow(number, None, f"it is above the header, which is on line {place + 1}", line)
    body: Iterator[str] = chain(start[place:], lines)
    is_quoted = delimiter != "\t"
    if not is_quoted and stream.seekable():
        is_quoted = _tsv_is_quoted(stream, path, place, len(header))
        body = _lines_from(stream, path, place)
    frame.header, frame.delimiter, frame.is_quoted = header, delimiter, is_quoted
    for row in _records(body, path, place, delimiter, is_quoted):
        if row.problem:
            yield row
        elif row.value != header and any(map(str.strip, row.value)):
            yield _by_column(row, header)


def _find_header(start: list[str], kind: str, columns: set[str]) -> tuple[int, str, list[str]]:
    """Spreadsheets put titles above the header, and use the delimiter of their locale."""
    delimiters = "\t,;|" if kind == "TSV" else ",;\t|"
    for place, line in enumerate(start):
        for delimiter in delimiters:
            if columns.intersection(map(plain_name, header := _cells(line, delimiter))):
                return place, delimiter, header
    return 0, delimiters[0], _cells(start[0], delimiters[0]) if start else []


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter), [])


def _lines_from(stream: TextIO, path: str, place: int) -> Iterator[str]:
    stream.seek(0)
    return islice(_lines(stream, path), place, None)


def _tsv_is_quoted(stream: TextIO, path: str, place: int, width: int) -> bool:
    """In plain TSV a quote is text, but spreadsheets and pandas quote cells as CSV does.

    A file counts as quoted if all of it parses that way and something shows that this was meant: a quoted header, a
    doubled quote in a quoted cell, or lines that have the header's width only once they are joined.
    """
    shows_quoting, ragged_lines = False, 0
    for index, line in enumerate(_lines_from(stream, path, place)):
        shows_quoting |= line.startswith('"') if index == 0 else bool(_CELL_WITH_DOUBLED_QUOTE.search(line))
        ragged_lines += line != "\n" and line.count("\t") + 1 != width
    if not shows_quoting and not ragged_lines:
        return False
    rows = csv.reader(_lines_from(stream, path, place), delimiter="\t", strict=True)
    try:
        ragged_rows = sum(len(cells) not in (0, width) for cells in rows)
    except csv.Error:
        return False
    return shows_quoting or ragged_rows < ragged_lines


def _records(lines: Iterator[str], path: str, lines_before: int, delimiter: str, is_quoted: bool) -> Iterator[DataRow]:
    """Rows whose values are lists of cells."""
    lines, echo = tee(lines)
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE, strict=True
    )
    while True:
        number = lines_before + reader.line_num + 1
        try:
            row = DataRow(number, next(reader))
        except StopIteration:
            return
        except csv.Error as error:
            # A quote that is left open swallows the rows after it, so that they cannot even be counted.
            if lines_before + reader.line_num > number:
                cause = f"invalid CSV: the row on line {number:,} has a quoted cell that is not closed properly"
                raise ReadError(path, cause) from error
            row = DataRow(number, None, "it has a quoted cell that is not closed properly")
        yield row._replace(stored="".join(islice(echo, lines_before + reader.line_num + 1 - number)))


def _by_column(row: DataRow, header: list[str]) -> DataRow:
    if any(row.value[len(header) :]):
        return row._replace(value=None, problem=f"it has {len(row.value):,} cells, and the header has {len(header):,}")
    cells: dict[str, str] = {}
    for name, cell in zip(header, row.value, strict=False):
        cells.setdefault(name, cell)
    return row._replace(value=cells)
