"""What was found in a training set, counted by kind. Memory does not grow with the set."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tokcheck.model.run import TrainingData
from tokcheck.training.flaws import Flaw, FlawKind
from tokcheck.training.preparing import Prepared

# TRL cuts sequences to this length unless it is told another.
TRAINER_MAX_LENGTH = 1024
_MOST_LISTED = 5
Key = TypeVar("Key")


class Place(NamedTuple):
    path: str
    row: int
    detail: str = ""


class Form(NamedTuple):
    """What a trainer needs to be the same in all the rows of a file."""

    fields: str
    has_template_arguments: bool


class Inspected(NamedTuple):
    """One row, as it was judged."""

    place: Place
    flaws: list[tuple[Flaw, Prepared | None]]
    shape: str = ""
    form: Form | None = None  # None if the row is not understood
    lengths: Sequence[int] = ()  # in tokens; a preference pair has two
    mendable: Collection[FlawKind] = ()


@dataclass
class Occurrences:
    """The rows that have one kind of flaw, and the first of them in full."""

    flaw: Flaw
    sample: Prepared | None
    rows: int = 0
    mendable: int = 0  # of those rows, how many lose the flaw when they are tidied
    first: list[Place] = field(default_factory=list)
    details: list[str] = field(default_factory=list)

    def add(self, rows: int, places: Iterable[Place], details: Iterable[str], mendable: int = 0) -> None:
        self.rows += rows
        self.mendable += mendable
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
    # By file, the rows of each form, and whether they have arguments for the template.
    forms: dict[tuple[str, Form], Occurrences] = field(default_factory=dict)
    # By file: why it was not read, and what it was read as where its name does not say.
    passed_over: dict[str, str] = field(default_factory=dict)
    assumptions: dict[str, str] = field(default_factory=dict)

    def record(self, row: Inspected) -> None:
        self.rows += 1
        counted: set[FlawKind] = set()
        for flaw, sample in row.flaws:
            is_new = flaw.kind not in counted
            counted.add(flaw.kind)
            found = self.found.setdefault(flaw.kind, Occurrences(flaw, sample))
            places = [row.place._replace(detail=flaw.detail)] if is_new else []
            found.add(is_new, places, [flaw.detail], is_new and flaw.kind in row.mendable)
        if row.form:
            self.shapes[row.shape] += 1
            self.forms.setdefault((row.place.path, row.form), _no_rows(FlawKind.SHAPES_MIXED)).add(1, [row.place], [])
        self.tokens += sum(row.lengths)
        if length := max(row.lengths, default=0):
            self.lengths[length] += 1

    def add(self, other: Survey) -> None:
        self.rows += other.rows
        self.tokens += other.tokens
        self.shapes.update(other.shapes)
        self.lengths.update(other.lengths)
        _add_each(self.found, other.found)
        _add_each(self.forms, other.forms)

    def finish(self) -> None:
        """Adds the flaws that no row shows alone."""
        usual = usual_forms({key: found.rows for key, found in self.forms.items()})
        for (path, form), found in self.forms.items():
            if form.fields != usual[path].fields:
                mixed = self.found.setdefault(FlawKind.SHAPES_MIXED, _no_rows(FlawKind.SHAPES_MIXED))
                mixed.add(found.rows, found.first, [f"{form.fields} among rows of {usual[path].fields}"])
            elif form != usual[path]:
                kind = FlawKind.TEMPLATE_ARGUMENTS_UNEVEN
                self.found.setdefault(kind, _no_rows(kind)).add(found.rows, found.first, [], found.rows)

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
            "files_not_read": [{"path": path, "reason": reason} for path, reason in self.passed_over.items()],
            "assumed": [{"path": path, "read_as": what} for path, what in self.assumptions.items()],
        }


def usual_forms(rows: Mapping[tuple[str, Form], int]) -> dict[str, Form]:
    """For each file: the fields that most of its rows have, with the template's arguments if any of those has them."""
    by_file: dict[str, Counter[str]] = defaultdict(Counter)
    for (path, form), number in rows.items():
        by_file[path][form.fields] += number
    fields = {path: counts.most_common(1)[0][0] for path, counts in by_file.items()}
    return {path: Form(usual, (path, Form(usual, True)) in rows) for path, usual in fields.items()}


def _no_rows(kind: FlawKind) -> Occurrences:
    return Occurrences(Flaw(kind), None)


def _add_each(total: dict[Key, Occurrences], part: Mapping[Key, Occurrences]) -> None:
    for key, theirs in part.items():
        ours = total.setdefault(key, Occurrences(theirs.flaw, theirs.sample))
        ours.add(theirs.rows, theirs.first, theirs.details, theirs.mendable)
