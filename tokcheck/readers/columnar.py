"""Streams the rows of a Parquet file, or of the Arrow file that `datasets` saves. It needs pyarrow, an extra."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import BinaryIO

from tokcheck.model.errors import ReadError
from tokcheck.readers.rows import DataRow

COLUMNAR_SUFFIXES = (".parquet", ".arrow")
_BATCH_ROWS = 256
# Without a buffer pyarrow reads a whole row group at once, and that is often the whole file.
_BUFFER_BYTES = 1 << 20


def read_columnar(file: BinaryIO, path: str) -> Iterator[DataRow]:
    try:
        import pyarrow
        from pyarrow import ipc, parquet
    except ImportError:
        raise ReadError(path, "reading it needs pyarrow: pip install pyarrow") from None
    numbers = count(1)
    try:
        if path.lower().endswith(".parquet"):
            table = parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            batches = table.iter_batches(_BATCH_ROWS, use_threads=False)
        else:
            batches = ipc.open_stream(file)
        for batch in batches:
            yield from (DataRow(next(numbers), value) for value in batch.to_pylist())
    except pyarrow.ArrowException as error:
        raise ReadError(path, f"pyarrow cannot read it: {error}") from error
