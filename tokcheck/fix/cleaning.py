"""Goes through a training set, and writes or only plans its cleaned copy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from tokcheck.compare.rules.training.view import RULE_BY_FLAW
from tokcheck.fix.storage.data_copies import DataCopy
from tokcheck.fix.storage.data_rows import TABLES, Columns, write_rows
from tokcheck.model.display import count
from tokcheck.model.errors import EditError, WriteError
from tokcheck.model.progress import Advance, Display
from tokcheck.model.report import Change
from tokcheck.model.run import TrainingData
from tokcheck.readers.rows import Frame
from tokcheck.training.cleaning import Cleaner, Policy, Verdict
from tokcheck.training.flaws import FlawKind, Mend
from tokcheck.training.survey import Survey
from tokcheck.training.surveying import Surveyor, files_of, finished


class _Studied(NamedTuple):
    cleaner: Cleaner
    frame: Frame
    columns: Columns | None


class Cleaning:
    """Without a `copy`, nothing is written."""

    def __init__(self, surveyor: Surveyor, data: TrainingData, policy: Policy, copy: DataCopy | None) -> None:
        self._surveyor, self._data, self._policy, self._copy = surveyor, data, policy, copy
        # Each file is studied before it is cleaned, and only the cleaning counts as progress.
        self._files, self._ahead, self._kept = files_of(data), files_of(data), Survey()
        self._mends: Counter[Mend] = Counter()
        self._drops: Counter[FlawKind] = Counter()
        self._first_drop = ""

    def run(self, progress: Display) -> Survey:
        """Returns the survey of the rows that are kept."""
        name, size = self._data.name, self._files.size
        with self._copy.writing(size) if self._copy else nullcontext(), progress(f"cleaning {name}", size) as advance:
            for path in self._files.files:
                try:
                    self._clean(path, advance)
                except EditError as error:
                    raise WriteError(str(path), f"it cannot be cleaned: {error}") from error
            if self._drops and not self._kept.rows:
                raise WriteError(name, f"every row would be dropped, so nothing was written; {self._first_drop}")
            return finished(self._kept, self._data, self._files)

    def changes(self) -> Iterator[Change]:
        path = self._data.name
        for (kind, what, old, new, _), rows in self._mends.items():
            location = f"{what}, in {count(rows, 'row')}"
            yield Change(path=path, location=location, old=old, new=new, rule=RULE_BY_FLAW[kind], safe=True)
        by_rule: Counter[str] = Counter()
        for kind, rows in self._drops.items():
            by_rule[RULE_BY_FLAW[kind]] += rows
        for rule, rows in by_rule.items():
            yield Change(path=path, location=count(rows, "row"), old="kept", new="dropped", rule=rule, safe=False)

    def _clean(self, path: Path, advance: Advance) -> None:
        studied = self._study(path)
        with self._copy.copy_of(path) if self._copy and studied else nullcontext() as open_copy:
            for file, rows in self._files.open(path):
                cleaner, frame, columns = studied[file.name]
                kept = self._counted(file.name, cleaner.verdicts(file.name, rows, self._kept), advance)
                if open_copy:
                    with open_copy(file) as stream:
                        write_rows(stream, frame, kept, columns)
                else:
                    sum(1 for _ in kept)

    def _study(self, path: Path) -> dict[str, _Studied]:
        """By the name of the file, or of each member of an archive."""
        files, studied = self._ahead, {}
        as_lines = self._copy is not None and self._copy.becomes_json_lines
        for file, rows in files.open(path):
            cleaner = Cleaner(self._surveyor, self._policy, rows, file.frame.kind in TABLES and not as_lines)
            if cause := files.unread_files.get(file.name):
                raise EditError(cause)
            studied[file.name] = _Studied(cleaner, _as_lines(file.frame) if as_lines else file.frame, None)
        for file, rows in files.open(path):
            if file.is_columnar or (file.frame.kind in TABLES and not as_lines):
                it = studied[file.name]
                studied[file.name] = it._replace(columns=Columns(map(it.cleaner.first_verdict, rows)))
        return studied

    def _counted(self, name: str, verdicts: Iterable[Verdict], advance: Advance) -> Iterator[Verdict]:
        """Passes on the rows that are kept."""
        for verdict in verdicts:
            advance(self._files.position)
            if verdict.dropped_for is None:
                self._mends.update(verdict.mends)
                yield verdict
                continue
            self._drops[verdict.dropped_for.kind] += 1
            self._first_drop = self._first_drop or f"row {verdict.row.number:,}: {verdict.reason}"
            if self._copy:
                self._copy.drop(name, verdict)


def _as_lines(frame: Frame) -> Frame:
    if frame.kind == "text":
        raise EditError("it is plain text, and its copy cannot be named as JSON Lines")
    return Frame(frame.kind)
