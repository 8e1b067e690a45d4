"""Makes the files of a training set's cleaned copy, and the list of the rows that it leaves out."""

from __future__ import annotations

import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO

from tokcheck.fix.storage.contents import DROPPED_ROWS, TRAINING_SET
from tokcheck.fix.storage.data_rows import json_line
from tokcheck.fix.storage.outputs import new_files, new_folder
from tokcheck.fix.storage.refusals import as_write_error
from tokcheck.fix.storage.write_guard import WriteGuard
from tokcheck.model.errors import WriteError
from tokcheck.readers.compression import codec_named_by, without_codec
from tokcheck.readers.data_file import DataFile, kind_named_by
from tokcheck.readers.data_files import is_archive
from tokcheck.training.cleaning import Verdict

# Opens the place for the copy of a file, or of an archive's member.
OpenCopy = Callable[[DataFile], AbstractContextManager[IO[bytes]]]


class DataCopy:
    """The copy of a file is a file, and that of a folder is a folder. Nothing has its name before all is written."""

    def __init__(self, guard: WriteGuard, source: Path, output: str | os.PathLike[str]) -> None:
        self._guard, self._source, self._output = guard, source, Path(output)
        name = self._output.name if source.is_dir() else Path(without_codec(self._output.name)).stem
        self._dropped_path = self._output.with_name(f"{name or 'clean'}.dropped.jsonl")
        self.written = [str(self._output)]
        self.becomes_json_lines = not source.is_dir() and _asks_for_json_lines(source, self._output)
        if source.is_dir():
            guard.check_folder(self._output)
        else:
            guard.check_file(output, TRAINING_SET)
        guard.check_file(self._dropped_path, DROPPED_ROWS)

    @contextmanager
    def writing(self, size: int) -> Iterator[None]:
        with as_write_error(self._output), ExitStack() as stack:
            self._dropped = stack.enter_context(tempfile.TemporaryFile())
            if self._source.is_dir():
                self._partial = stack.enter_context(new_folder(self._guard, self._output, size))
            else:
                [self._partial] = stack.enter_context(new_files(self._guard, [self._output], TRAINING_SET, size))
            yield
            # An earlier run's list is emptied, or it would seem to belong to this copy.
            if self._dropped.tell() or self._dropped_path.exists():
                self._store_dropped()

    @contextmanager
    def copy_of(self, path: Path) -> Iterator[OpenCopy]:
        """For one file on disk, which may be an archive."""
        is_inside = self._source.is_dir()
        target = self._partial / path.relative_to(self._source) if is_inside else self._partial
        target.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            if is_archive(path):
                archive = stack.enter_context(zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED))
                yield lambda file: _packed(
                    archive.open(file.name.removeprefix(f"{path}/"), "w", force_zip64=True), file.name
                )
            else:
                yield lambda _: _packed(target.open("wb"), path.name if is_inside else self._output.name)

    def drop(self, name: str, verdict: Verdict) -> None:
        row = verdict.row
        held = {"text": row.stored} if row.problem else {"value": row.value}
        self._dropped.write(json_line({"file": name, "row": row.number, "reason": verdict.reason, **held}) + b"\n")

    def _store_dropped(self) -> None:
        size = self._dropped.tell()
        with new_files(self._guard, [self._dropped_path], DROPPED_ROWS, size) as [partial], partial.open("wb") as file:
            self._dropped.seek(0)
            shutil.copyfileobj(self._dropped, file)
        self.written.append(str(self._dropped_path))


@contextmanager
def _packed(file: IO[bytes], name: str) -> Iterator[IO[bytes]]:
    """Compressed as the name says."""
    codec = codec_named_by(name)
    with file, codec.open(file, "wb") if codec else nullcontext(file) as packed:
        yield packed


def _asks_for_json_lines(source: Path, output: Path) -> bool:
    """That is the one other format that can be asked for. Raises `WriteError` if the name promises a third."""
    kind, wanted = ("zip" if is_archive(path) else kind_named_by(path.name) for path in (source, output))
    if wanted == "JSON Lines" and kind not in ("Parquet", "Arrow", "zip"):
        return True
    if wanted not in (kind, None):
        raise WriteError(
            str(output), f"the copy has the format of {source.name}, and this name says that it is {wanted}"
        )
    return False
