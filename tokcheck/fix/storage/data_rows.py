"""Writes the rows of a training set in the format that they were read in. A row that is not changed keeps its text."""

from __future__ import annotations

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import IO, Any

from tokcheck.model.errors import EditError
from tokcheck.readers.rows import Frame
from tokcheck.training.cleaning import Verdict

TABLES = ("CSV", "TSV")
_ROWS_IN_A_GROUP = 10_000


class Columns:
    """Those of a table or a columnar file, which must be known before its first row is written."""

    def __init__(self, verdicts: Iterable[Verdict]) -> None:
        # For each name in order, the kinds of value that it holds.
        self.kinds: dict[str, set[str]] = defaultdict(set)
        self.changed: set[str] = set()
        for it in (it for it in verdicts if isinstance(it.value, dict)):
            for name, cell in it.value.items():
                self.kinds[name].update([] if cell is None else [_kind_of(cell)])
            if it.mends:
                self.changed.update(name for name, cell in it.value.items() if it.row.value.get(name, ...) != cell)


def _kind_of(cell: Any) -> str:
    if not isinstance(cell, list):
        return "text" if isinstance(cell, str) else "other"
    if all(isinstance(item, int) for item in cell):
        return "numbers"
    is_plain = all(
        isinstance(it, dict) and {key: type(it[key]) for key in it} == {"role": str, "content": str} for it in cell
    )
    return "messages" if is_plain else "list"


def write_rows(file: IO[bytes], frame: Frame, verdicts: Iterable[Verdict], columns: Columns | None) -> None:
    """Without `columns`, a table is written as JSON Lines. Raises `EditError` if the format cannot hold a value."""
    if columns and frame.schema is not None:
        _write_columnar(file, frame, verdicts, columns)
    elif columns:
        file.writelines(map(_as_read, _table_lines(frame, verdicts, list(columns.kinds))))
    elif frame.kind == "text":
        file.writelines(_as_read(it.row.stored if it.row.problem else it.value) for it in verdicts)
    elif frame.is_array:
        file.write(_as_read(f"{frame.opening}["))
        file.writelines((b",\n" if place else b"\n") + _json(it, frame) for place, it in enumerate(verdicts))
        file.write(_as_read("\n]" + (frame.closing or "\n")))
    else:
        file.writelines(_json(it, frame) + b"\n" for it in verdicts)


def _as_read(text: str) -> bytes:
    """A byte that was not UTF-8 is written as it was."""
    return text.encode("utf-8", "surrogateescape")


def json_line(value: Any) -> bytes:
    """JSON can spell half of a surrogate pair, and the backslash form that Python gives it is that spelling."""
    return json.dumps(value, ensure_ascii=False, default=repr).encode("utf-8", "backslashreplace")


def _json(it: Verdict, frame: Frame) -> bytes:
    is_json = frame.kind not in TABLES and (frame.is_array or "\n" not in it.row.stored.rstrip())
    return (
        _as_read(it.row.stored.rstrip("\r\n")) if it.row.problem or (is_json and not it.mends) else json_line(it.value)
    )


def _table_lines(frame: Frame, verdicts: Iterable[Verdict], names: Sequence[str]) -> Iterator[str]:
    if len(set(frame.header)) < len(frame.header):
        raise EditError("two columns have the same name; rename one")
    yield _table_line(frame, names)
    for it in verdicts:
        if it.row.problem or (not it.mends and names == list(frame.header)):
            yield it.row.stored.rstrip("\r\n") + "\n"
        else:
            yield _table_line(frame, [it.value.get(name, "") for name in names])


def _table_line(frame: Frame, cells: Sequence[str]) -> str:
    if not frame.is_quoted:
        return frame.delimiter.join(cells) + "\n"
    line = io.StringIO()
    csv.writer(line, delimiter=frame.delimiter).writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _write_columnar(file: IO[bytes], frame: Frame, verdicts: Iterable[Verdict], columns: Columns) -> None:
    import pyarrow
    from pyarrow import ipc, parquet

    schema = frame.schema
    if columns.changed or list(columns.kinds) != schema.names:
        # The metadata is left behind, since `datasets` keeps the old columns' types there.
        schema = pyarrow.schema(
            (name, _arrow_type(kinds)) if name in columns.changed else schema.field(name)
            for name, kinds in columns.kinds.items()
        )
    open_writer = {"Parquet": parquet.ParquetWriter, "Arrow": ipc.new_stream, "Arrow file": ipc.new_file}[frame.kind]
    waiting: list[Any] = []
    with open_writer(file, schema) as writer:
        for _, group in groupby(verdicts, lambda it: id(it.row.stored[0])):
            waiting.append(_batch(list(group), schema, columns))
            if sum(map(len, waiting)) >= _ROWS_IN_A_GROUP:
                writer.write_table(pyarrow.Table.from_batches(waiting, schema))
                waiting = []
        writer.write_table(pyarrow.Table.from_batches(waiting, schema))


def _arrow_type(kinds: set[str]) -> Any:
    """One type of record for messages with tool calls would give each call the arguments of every tool."""
    import pyarrow

    if kinds <= {"text"}:
        return pyarrow.string()
    if kinds == {"numbers"}:
        return pyarrow.list_(pyarrow.int64())
    if kinds == {"messages"}:
        return pyarrow.list_(pyarrow.struct({"role": pyarrow.string(), "content": pyarrow.string()}))
    return pyarrow.json_() if kinds & {"text", "other"} else pyarrow.list_(pyarrow.json_())


def _batch(verdicts: Sequence[Verdict], schema: Any, columns: Columns) -> Any:
    """The rows are of one batch, whose unchanged columns are copied without passing through Python."""
    import pyarrow

    stored = verdicts[0].row.stored[0].take([it.row.stored[1] for it in verdicts])
    arrays = [
        _array([it.value.get(field.name) for it in verdicts], field.type)
        if field.name in columns.changed
        else stored.column(field.name)
        for field in schema
    ]
    return pyarrow.RecordBatch.from_arrays(arrays, schema=schema)


def _array(cells: Sequence[Any], kind: Any) -> Any:
    import pyarrow

    try:
        if kind == pyarrow.json_():
            return pyarrow.array([None if it is None else json.dumps(it) for it in cells], pyarrow.string()).cast(kind)
        if kind == pyarrow.list_(pyarrow.json_()):
            texts = [cell and [json.dumps(item) for item in cell] for cell in cells]
            return pyarrow.array(texts, pyarrow.list_(pyarrow.string())).cast(kind)
    except TypeError as error:
        raise EditError(f"a column that must change holds what JSON cannot: {error}") from error
    return pyarrow.array(cells, kind)
