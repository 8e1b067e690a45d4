"""Goes through data files, folders and zip archives of them, and keeps count of what it has and has not read."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO

from tokcheck.model.errors import ReadError
from tokcheck.readers.compression import ZIP_SUFFIX
from tokcheck.readers.data_file import DataFile
from tokcheck.readers.rows import DataRow
from tokcheck.sources.local import describe_os_error

# `datasets` writes these beside the rows.
_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


class DataFiles:
    """Yields each row with its file's name. `position` counts the bytes read so far, out of `size`.

    A corpus may be any text. Of a folder that `is_for_training`, only the files that hold rows are read.
    """

    def __init__(self, paths: Sequence[str], columns: Collection[str], is_for_training: bool = False) -> None:
        """A table's header is the first line with one of `columns`."""
        self.columns, self.position, self._is_for_training = columns, 0, is_for_training
        self._named = set(map(Path, paths))
        # These are by name: the files that should hold data and cannot be read, and those that were left alone.
        self.unread_files: dict[str, str] = {}
        self.passed_over: dict[str, str] = {}
        self.assumptions: dict[str, str] = {}
        self.files: list[Path] = []
        for path in paths:
            with _naming(path):
                self.files += self._walk(Path(path), set()) if os.path.isdir(path) else [Path(path)]
                self.size = sum(file.stat().st_size for file in self.files)

    def __iter__(self) -> Iterator[tuple[str, DataRow]]:
        for path in self.files:
            for file, rows in self.open(path):
                yield from ((file.name, row) for row in rows)

    def open(self, path: Path) -> Iterator[tuple[DataFile, Iterator[DataRow]]]:
        """The file with its rows, or each member of an archive with its rows. They last until the next is asked for."""
        done = self.position
        with _naming(str(path)), path.open("rb") as raw:
            for name, stream in _members(path, raw):
                is_named = path in self._named and stream is raw
                file = DataFile(name, stream, finds_json=self._is_for_training)
                if not is_named and (reason := self._reason_to_pass(file)):
                    self.passed_over[name] = reason
                else:
                    yield file, self._rows(file, is_named, raw, done)
            self.position = done + path.stat().st_size

    def _rows(self, file: DataFile, is_named: bool, raw: IO[bytes], done: int) -> Iterator[DataRow]:
        try:
            for row in file.rows(self.columns):
                self.position = done + (raw.tell() if not raw.closed and raw.seekable() else 0)
                yield row
        except ReadError as error:
            if is_named or not (file.is_binary or file.is_columnar):
                raise
            self.unread_files[file.name] = error.cause  # a folder may hold images and the like
        if assumed := list(file.assumptions()):
            self.assumptions[file.name] = "; ".join(assumed)

    def _reason_to_pass(self, file: DataFile) -> str | None:
        if not self._is_for_training:
            return None
        if PurePath(file.name).name in _DESCRIPTIONS:
            return "it describes the set"
        is_data = file.named_kind or file.frame.kind != "text"
        return None if is_data else "it is no JSON, CSV, TSV, .txt, Parquet or Arrow file"

    def _walk(self, folder: Path, seen: set[Path]) -> Iterator[Path]:
        """It follows links, as `datasets` does."""
        seen.add(folder.resolve())
        for path in sorted(folder.iterdir()):
            if path.name.startswith("."):
                self.passed_over[str(path)] = "it is hidden"
            elif path.is_file():
                yield path
            elif not path.is_dir():
                self.passed_over[str(path)] = "it is a broken link, or no regular file"
            elif path.resolve() in seen:
                self.passed_over[str(path)] = "it leads to a folder that is read under another name"
            else:
                yield from self._walk(path, seen)


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ZIP_SUFFIX


def _members(path: Path, raw: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    if not is_archive(path):
        yield str(path), raw
        return
    try:
        with zipfile.ZipFile(raw) as archive:
            for member in archive.infolist():
                if not member.is_dir() and not member.filename.startswith("__MACOSX/"):
                    with archive.open(member) as stream:
                        yield f"{path}/{member.filename}", stream
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError) as error:
        raise ReadError(str(path), f"the archive cannot be read: {error}") from error


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise ReadError(path, describe_os_error(error)) from error
