"""Streams the rows of a data file, one at a time: JSON Lines, a JSON array, CSV or TSV.

What a row means is left to the caller. A file whose rows cannot be told apart raises `ReadError`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterator
from importlib.util import find_spec, module_from_spec
from itertools import chain, count, islice
from typing import Any, NamedTuple, TextIO

from tokcheck.model import limits
from tokcheck.model.errors import ReadError

ROW_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
NOT_JSON = "it is not valid JSON"
_LONGEST_ROW = 64 * limits.MIB
_CHUNK = 1 << 16
# No JSON literal or escape is longer, so a parse that stops further from the end of a chunk was not cut short by it.
_LONGEST_LITERAL = 16
_HEADER_SEARCH_LINES = 20
_NOT_SPACE = re.compile(r"[^ \t\r\n]")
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


def plain_name(name: str) -> str:
    """Field names match whatever their case and the spaces around them."""
    return name.strip().lower()


def read_rows(stream: TextIO, path: str, columns: Collection[str]) -> Iterator[DataRow]:
    """The suffix of `path` tells the format. A table's header is the first line that has one of `columns`."""
    if path.lower().endswith((".csv", ".tsv")):
        return _table_rows(stream, path, {plain_name(name) for name in columns})
    if path.lower().endswith(".json"):
        return _JsonValues(stream, path).rows()
    return _json_lines(stream, path)


def _lines(stream: TextIO, path: str) -> Iterator[str]:
    while line := stream.readline(_LONGEST_ROW + 1):
        limits.refuse_above(_LONGEST_ROW, len(line), "characters in one line", path)
        yield line


def _json_lines(stream: TextIO, path: str) -> Iterator[DataRow]:
    for number, line in enumerate(_lines(stream, path), 1):
        if line.isspace():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            if number == 1 and (line.startswith("[") or line.strip() == "{") and stream.seekable():
                stream.seek(0)  # indented JSON, saved under the wrong suffix
                yield from _JsonValues(stream, path).rows()
                return
            cause = (
                f"{error.msg.lower().removesuffix(' at')} at column {error.colno}"
                if isinstance(error, json.JSONDecodeError)
                else ""
            )
            yield DataRow(number, None, f"{NOT_JSON} ({cause or 'a number is too long, or the nesting too deep'})")
        else:
            yield DataRow(number, value)


class _JsonValues:
    """A .json file holds an array of rows, or one row after another as `datasets` writes it. It is read in chunks."""

    def __init__(self, stream: TextIO, path: str) -> None:
        self._stream, self._path = stream, path
        self._text, self._at, self._line = "", 0, 1
        self._decoder = json.JSONDecoder()

    def rows(self) -> Iterator[DataRow]:
        places = count(1)
        while first := self._peek():
            if first == "[":
                yield from (DataRow(next(places), item) for item in self._items())
            else:
                yield DataRow(self._line, self._value())

    def _items(self) -> Iterator[Any]:
        self._move_to(self._at + 1)
        while self._peek() != "]":
            yield self._value()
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

    def _value(self) -> Any:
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
                self._move_to(end)
                return value

    def _is_near_end(self, position: int) -> bool:
        return len(self._text) - position < _LONGEST_LITERAL

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long row is parsed only a few times."""
        rest = self._text[self._at :]
        limits.refuse_above(_LONGEST_ROW, len(rest), "characters in one row", self._path)
        if more := self._stream.read(max(len(rest), _CHUNK)):
            self._text, self._at = rest + more, 0
        return bool(more)

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._at, position)
        self._at = position

    def _invalid(self, cause: str) -> ReadError:
        return ReadError(self._path, f"invalid JSON on line {self._line:,}: {cause}")


def _table_rows(stream: TextIO, path: str, columns: set[str]) -> Iterator[DataRow]:
    lines = _lines(stream, path)
    start = list(islice(lines, _HEADER_SEARCH_LINES))
    place, delimiter, header = _find_header(start, path, columns)
    for number, line in enumerate(start[:place], 1):
        # A title fills a cell or so. A line as full as the header is more likely to be data.
        if sum(map(bool, _cells(line, delimiter))) >= max(len(header), 2):
            yield DataRow(number, None, f"it is above the header, which is on line {place + 1}")
    body: Iterator[str] = chain(start[place:], lines)
    is_quoted = delimiter != "\t"
    if not is_quoted and stream.seekable():
        is_quoted = _tsv_is_quoted(stream, path, place, len(header))
        body = _lines_from(stream, path, place)
    for row in _records(body, path, place, delimiter, is_quoted):
        if row.problem:
            yield row
        elif row.value != header and any(map(str.strip, row.value)):
            yield _by_column(row, header)


def _find_header(start: list[str], path: str, columns: set[str]) -> tuple[int, str, list[str]]:
    """Spreadsheets put titles above the header, and use the delimiter of their locale."""
    delimiters = "\t,;|" if path.lower().endswith(".tsv") else ",;\t|"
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
        yield row


def _by_column(row: DataRow, header: list[str]) -> DataRow:
    if any(row.value[len(header) :]):
        return DataRow(row.number, None, f"it has {len(row.value):,} cells, and the header has {len(header):,}")
    cells: dict[str, str] = {}
    for name, cell in zip(header, row.value, strict=False):
        cells.setdefault(name, cell)
    return DataRow(row.number, cells)
