"""Streams the documents of a corpus, and keeps count of what it could not read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tokcheck.readers.data_files import DataFiles
from tokcheck.readers.examples import ChatExample, chats_in
from tokcheck.readers.row_texts import TEXT_FIELDS, MissingFieldError, UnknownRowError, texts_of
from tokcheck.readers.rows import NOT_JSON, DataRow

_MOST_LISTED = 5


class Document(NamedTuple):
    text: str  # a line for each text of the row
    chats: tuple[ChatExample, ...] = ()  # the row's conversations, if it holds any


@dataclass(frozen=True)
class UnreadRow:
    path: str
    row: int
    reason: str


@dataclass
class Unread:
    """What was left out. All is counted, and the first few are listed. The JSON report uses these field names."""

    unread_rows: int = 0
    first_unread_rows: list[UnreadRow] = field(default_factory=list)
    unread_files: int = 0
    first_unread_files: list[str] = field(default_factory=list)

    def add_row(self, path: str, number: int, reason: str) -> None:
        self.unread_rows += 1
        if self.unread_rows <= _MOST_LISTED:
            self.first_unread_rows.append(UnreadRow(path, number, reason))


class Corpus:
    """Can be iterated once."""

    def __init__(self, path: str, field: str | None = None) -> None:
        self.path, self._field = path, field
        self.files = DataFiles([path], [field] if field else TEXT_FIELDS)
        self.unread = Unread()
        # The first line that is not JSON. The rest is still read, but the run fails.
        self.malformed: UnreadRow | None = None

    def __iter__(self) -> Iterator[Document]:
        for path, row in self.files:
            if row.problem.startswith(NOT_JSON):
                self.malformed = self.malformed or UnreadRow(path, row.number, row.problem)
            try:
                if (document := self._document(row)).text:
                    yield document
            except MissingFieldError as error:
                self.unread.add_row(path, row.number, f"{error}; name one with --corpus-field")
            except UnknownRowError as error:
                self.unread.add_row(path, row.number, str(error))
        self.unread.unread_files = len(self.files.unread_files)
        self.unread.first_unread_files = list(self.files.unread_files)[:_MOST_LISTED]

    def _document(self, row: DataRow) -> Document:
        if row.problem:
            raise UnknownRowError(row.problem)
        return Document("\n".join(texts_of(row.value, self._field)), chats_in(row.value, self._field))
