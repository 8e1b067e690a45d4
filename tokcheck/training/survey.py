"""Goes through a training set once, and counts its flaws by kind. Memory does not grow with the set."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from tokcheck.model.artifact import Artifact
from tokcheck.model.errors import ReadError
from tokcheck.model.run import Run, TrainingData
from tokcheck.readers.data_files import DataFiles, holds_rows
from tokcheck.readers.examples import COLUMNS, Example, shape_row
from tokcheck.readers.row_texts import UnknownRowError
from tokcheck.readers.rows import DataRow
from tokcheck.runtimes.child.jobs import batches, in_parallel
from tokcheck.runtimes.registry import resolve, with_real_engine
from tokcheck.runtimes.runtime import Model
from tokcheck.training.expectations import expectations_of
from tokcheck.training.flaws import Flaw, FlawKind
from tokcheck.training.id_flaws import IdInspector
from tokcheck.training.preparing import Prepared, Preparer
from tokcheck.training.text_flaws import TextInspector

# TRL cuts sequences to this length unless it is told another.
TRAINER_MAX_LENGTH = 1024
_MOST_LISTED = 5


class Place(NamedTuple):
    path: str
    row: int
    detail: str = ""


@dataclass
class Occurrences:
    """The rows that have one kind of flaw, and the first of them in full."""

    flaw: Flaw
    sample: Prepared | None
    rows: int = 0
    first: list[Place] = field(default_factory=list)
    details: list[str] = field(default_factory=list)

    def add(self, rows: int, places: Iterable[Place], details: Iterable[str]) -> None:
        self.rows += rows
        self.first = [*self.first, *places][:_MOST_LISTED]
        self.details = list(filter(None, dict.fromkeys([*self.details, *details])))[:_MOST_LISTED]


@dataclass
class Survey:
    rows: int = 0
    tokens: int = 0
    shapes: Counter[str] = field(default_factory=Counter)
    # How many rows have each number of tokens. Of a preference pair, the longer side counts.
    lengths: Counter[int] = field(default_factory=Counter)
    found: dict[FlawKind, Occurrences] = field(default_factory=dict)

    def record(self, place: Place, flaws: Iterable[tuple[Flaw, Prepared | None]]) -> None:
        self.rows += 1
        counted: set[FlawKind] = set()
        for flaw, sample in flaws:
            is_new = flaw.kind not in counted
            counted.add(flaw.kind)
            found = self.found.setdefault(flaw.kind, Occurrences(flaw, sample))
            found.add(is_new, [place._replace(detail=flaw.detail)] if is_new else [], [flaw.detail])

    def add(self, other: Survey) -> None:
        self.rows += other.rows
        self.tokens += other.tokens
        self.shapes.update(other.shapes)
        self.lengths.update(other.lengths)
        for kind, theirs in other.found.items():
            ours = self.found.setdefault(kind, Occurrences(theirs.flaw, theirs.sample))
            ours.add(theirs.rows, theirs.first, theirs.details)

    def count(self, kind: FlawKind) -> int:
        return self.found[kind].rows if kind in self.found else 0

    def summary(self, data: TrainingData) -> dict[str, Any]:
        """For the report. The histogram's edges double, and one of them is the length at which rows are cut."""
        limit, longest = data.max_length or TRAINER_MAX_LENGTH, max(self.lengths, default=0)
        edges = [*dict.fromkeys(max(limit >> shift, 1) for shift in (3, 2, 1, 0)), 2 * limit, 4 * limit]
        edges = [edge for edge in edges if edge < longest] + [longest]
        counts = Counter[int]()
        for length, rows in self.lengths.items():
            counts[edges[bisect_left(edges, length)]] += rows
        return {
            "path": data.name,
            "rows": self.rows,
            "shapes": dict(self.shapes.most_common()),
            "tokens": self.tokens,
            "longest": longest,
            "lengths": [{"up_to": edge, "rows": counts[edge], "is_cut": edge > limit} for edge in sorted(counts)],
        }


class Surveyor:
    def __init__(self, model: Model, text_field: str | None, max_length: int | None) -> None:
        self.preparer, self._text_field = Preparer(model), text_field
        self.expected = expectations_of(model, self.preparer)
        self._ids = IdInspector(model.vocab, self.expected, max_length or TRAINER_MAX_LENGTH)
        self._texts = TextInspector(self.preparer.tokenizer, self.expected)

    def survey(self, rows: Sequence[tuple[str, DataRow]]) -> Survey:
        survey = Survey()
        shaped = [self._examples(row, survey) for _, row in rows]
        prepared = iter(
            self.preparer.prepare([it for examples in shaped if isinstance(examples, tuple) for it in examples])
        )
        for (path, row), examples in zip(rows, shaped, strict=True):
            if isinstance(examples, str):
                survey.record(Place(path, row.number), [(Flaw(FlawKind.UNREADABLE, examples), None)])
                continue
            sides = [next(prepared) for _ in examples]
            survey.record(Place(path, row.number), ((flaw, it) for it in sides for flaw in self._flaws(it)))
            survey.tokens += sum(len(it.ids) for it in sides)
            if length := max(len(it.ids) for it in sides):
                survey.lengths[length] += 1
        return survey

    def _examples(self, row: DataRow, survey: Survey) -> tuple[Example, ...] | str:
        """The row's examples, or why it has none."""
        if row.problem:
            return row.problem
        try:
            shape, examples = shape_row(row.value, self._text_field, self.preparer.can_chat)
        except UnknownRowError as error:
            return str(error)
        survey.shapes[shape] += 1
        return examples

    def _flaws(self, it: Prepared) -> Iterable[Flaw]:
        return (
            [Flaw(FlawKind.REJECTED, it.failure)] if it.failure else chain(self._ids.flaws(it), self._texts.flaws(it))
        )


def surveyor_in_child(artifact: Artifact, engines: Collection[str], *options: Any) -> Surveyor:
    return Surveyor(with_real_engine(resolve(artifact), engines), *options)


def take_survey(model: Model, surveyor: Surveyor, data: TrainingData, run: Run) -> Survey:
    """Raises `ReadError` if no row at all is understood."""
    work = batches(_rows(data, run), lambda item: _rough_size(item[1].value))
    recipe = (f"{__name__}:surveyor_in_child", model.artifact, run.engines, data.text_field, data.max_length)
    total = Survey()
    for part in map(surveyor.survey, work) if data.jobs == 1 else in_parallel(data.jobs, recipe, "survey", work):
        total.add(part)
    if not total.rows:
        raise ReadError(data.name, "it holds no rows")
    if not total.shapes:
        unread = total.found[FlawKind.UNREADABLE]
        cause = f"no row is understood, such as row {unread.first[0].row:,}: {unread.flaw.detail}"
        raise ReadError(unread.first[0].path, f"{cause}; --data-field names the field that holds the text")
    return total


def _rows(data: TrainingData, run: Run) -> Iterator[tuple[str, DataRow]]:
    if not isinstance(data.source, str | os.PathLike):
        yield from ((data.name, DataRow(number, value)) for number, value in enumerate(data.source, 1))
        return
    files = DataFiles(data.name, [data.text_field] if data.text_field else COLUMNS, holds_rows)
    with run.progress(f"checking {data.name}", files.size) as advance:
        for item in files:
            advance(files.position)
            yield item
    yield from ((path, DataRow(1, None, cause)) for path, cause in files.unread_files.items())


def _rough_size(value: Any, depth: int = 0) -> int:
    """About as many characters as the row holds."""
    if isinstance(value, str):
        return len(value)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    if depth > 4 or (isinstance(value, list) and isinstance(next(iter(value), None), int)):
        return 4 * len(items)
    return sum(_rough_size(item, depth + 1) for item in items)
