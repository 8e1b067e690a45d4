"""Streams the rows of a Parquet or an Arrow file. It needs pyarrow, an extra."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import count
from typing import IO, Any

from tokcheck.model.errors import ReadError
from tokcheck.readers.rows import DataRow, Frame

# By their first bytes. `datasets` saves the stream, and Feather is the file.
COLUMNAR_KINDS = {b"PAR1": "Parquet", b"ARROW1": "Arrow file", b"\xff\xff\xff\xff": "Arrow"}
_BATCH_ROWS = 256
# Without a buffer pyarrow reads a whole row group at once, and that is often the whole file.
_BUFFER_BYTES = 1 << 20


def read_columnar(file: IO[bytes], path: str, frame: Frame) -> Iterator[DataRow]:
    """A row's `stored` is its batch and its place there."""
    try:
        import pyarrow
    except ImportError:
        raise ReadError(path, "reading it needs pyarrow: pip install pyarrow") from None
    numbers = count(1)
    try:
        for batch in _batches(file, frame):
            with_json = [field for field in batch.schema if "arrow.json" in str(field.type)]
            for place, value in enumerate(batch.to_pylist()):
                value |= {field.name: _with_json_parsed(value[field.name], field.type) for field in with_json}
                yield DataRow(next(numbers), value, stored=(batch, place))
    except (pyarrow.ArrowException, ValueError) as error:
        raise ReadError(path, f"pyarrow cannot read it: {error}") from error


def _batches(file: IO[bytes], frame: Frame) -> Iterator[Any]:
    from pyarrow import ipc, parquet

    if frame.kind == "Parquet":
        table = parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        frame.schema, stored = table.schema_arrow, table.iter_batches(_BATCH_ROWS, use_threads=False)
    elif frame.kind == "Arrow":
        stored = ipc.open_stream(file)
        frame.schema = stored.schema
    else:
        reader = ipc.open_file(file)
        frame.schema, stored = reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    return (batch.slice(start, _BATCH_ROWS) for batch in stored for start in range(0, len(batch), _BATCH_ROWS))


def _with_json_parsed(value: Any, kind: Any) -> Any:
    """`datasets` stores as JSON whatever has no one type, such as the arguments of different tools."""
    if isinstance(value, str) and getattr(kind, "extension_name", "") == "arrow.json":
        return json.loads(value)
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_with_json_parsed(item, kind.value_type) for item in value]
    if isinstance(value, dict):
        return {field.name: _with_json_parsed(value[field.name], field.type) for field in kind}
    return value
