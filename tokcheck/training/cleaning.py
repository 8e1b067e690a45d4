"""Decides what becomes of each row in the cleaned copy of a training set: it is kept, mended or dropped."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tokcheck.readers.examples import parsed_cell
from tokcheck.readers.rows import DataRow
from tokcheck.training.flaws import Flaw, FlawKind, Mend
from tokcheck.training.survey import Form, Inspected, Survey, usual_forms
from tokcheck.training.surveying import Surveyor, form_of, in_batches
from tokcheck.training.tidying import FROM_SHAREGPT, TEMPLATE_ARGUMENTS, not_as_text

# The flaws that lie in a row and not in the model, and that only leaving the row out cures.
REASONS_TO_DROP = {
    FlawKind.UNREADABLE: "it cannot be read",
    FlawKind.CELL_INVALID: "a field is not valid",
    FlawKind.SHAPES_MIXED: "most rows have another form",
    FlawKind.REJECTED: "the trainer would stop at it",
    FlawKind.ROLE_UNKNOWN: "the chat template does not know a role",
    FlawKind.MARKER_IN_CONTENT: "its content holds a marker",
    FlawKind.FOREIGN_MARKER: "it holds another model's marker",
    FlawKind.TOOLS_DROPPED: "the chat template leaves something out",
    FlawKind.TEXT_DROPPED: "the chat template leaves something out",
    FlawKind.PARTS_PRINTED: "the chat template prints its list of parts",
    FlawKind.ARGUMENTS_GARBLED: "the chat template garbles a call's arguments",
    FlawKind.UNKNOWN_TOKEN: "some of its text becomes the unknown token",
    FlawKind.ID_OUT_OF_RANGE: "the model lacks an id",
    FlawKind.LABELS_DIFFER: "its labels are not its ids",
    FlawKind.NOTHING_TRAINED: "every label is masked",
    FlawKind.NO_ANSWER: "it has no answer",
    FlawKind.EMPTY_ANSWER: "its answer is empty",
    FlawKind.CUT: "it is longer than --max-length",
}
_MOVED_SPACE = Mend(FlawKind.PROMPT_NOT_PREFIX, "the space after the prompt", "in the prompt", "in the answer")
_EVEN_ARGUMENTS = Mend(FlawKind.TEMPLATE_ARGUMENTS_UNEVEN, TEMPLATE_ARGUMENTS, None, "{}")
_ANSWERS = ("completion", "chosen", "rejected")


def is_reason_to_drop(flaw: Flaw, max_length: int | None) -> bool:
    """Templates leave out earlier reasoning on purpose, and the trainer's length is known only if the user gave it."""
    if flaw.kind is FlawKind.CUT:
        return max_length is not None
    return flaw.kind in REASONS_TO_DROP and (flaw.kind, flaw.detail) != (FlawKind.TEXT_DROPPED, "reasoning")


class Verdict(NamedTuple):
    row: DataRow
    value: Any  # as it is to be written
    mends: Sequence[Mend] = ()
    dropped_for: Flaw | None = None

    @property
    def reason(self) -> str:
        assert self.dropped_for
        return ": ".join(filter(None, (REASONS_TO_DROP[self.dropped_for.kind], self.dropped_for.detail)))


class Policy(NamedTuple):
    kinds: Collection[FlawKind]  # the flaws to mend
    may_drop: bool  # a row that still has one of them
    max_length: int | None


class Cleaner:
    """For one file. It first goes through the `rows` without a tokenizer, to learn which form most of them have.

    A table `holds_only_text`, so its lists stay JSON.
    """

    def __init__(self, surveyor: Surveyor, policy: Policy, rows: Iterable[DataRow], holds_only_text: bool) -> None:
        self._surveyor, self._policy, self._holds_only_text = surveyor, policy, holds_only_text
        forms: Counter[tuple[str, Form]] = Counter()
        self._is_sound_sharegpt = True
        for row in rows:
            if not isinstance(read := surveyor.read(row), Flaw):
                forms["", form_of(read[1])] += 1
                self._is_sound_sharegpt &= read[1].mends == [FROM_SHAREGPT]
        self._usual = usual_forms(forms).get("", Form("", False))

    def first_verdict(self, row: DataRow) -> Verdict:
        """As far as it needs no tokenizer, which is far enough to know the columns of the copy."""
        if isinstance(read := self._surveyor.read(row), Flaw):
            return self._unless_flawed(Verdict(row, row.value), [read])
        value, mends, form = read[1].value, read[1].mends, form_of(read[1])
        if self._usual.has_template_arguments and isinstance(value, dict) and not form.has_template_arguments:
            value, mends = value | {TEMPLATE_ARGUMENTS: {}}, [*mends, _EVEN_ARGUMENTS]
        if self._holds_only_text:
            value, mends = _as_cells(value, row.value), [mend for mend in mends if mend != not_as_text(mend.what)]
        is_wanted = not self._is_sound_sharegpt and any(mend.kind in self._policy.kinds for mend in mends)
        strays = [] if form.fields == self._usual.fields else [Flaw(FlawKind.SHAPES_MIXED, self._usual.fields)]
        return self._unless_flawed(Verdict(row, value, mends) if is_wanted else Verdict(row, row.value), strays)

    def verdicts(self, name: str, rows: Iterable[DataRow], kept: Survey) -> Iterator[Verdict]:
        """It records in `kept` what is still wrong with the rows that stay."""
        for batch in in_batches((name, row) for row in rows):
            verdicts = {place: self.first_verdict(row) for place, (_, row) in enumerate(batch)}
            judged = self._judged(name, verdicts)
            # Whether a space at the end of a prompt does harm depends on the tokens around it.
            moved = {place: _with_space_moved(verdicts[place]) for place, it in judged.items() if self._moves_space(it)}
            judged |= self._judged(name, moved)
            for place, verdict in (verdicts | moved).items():
                if place in judged:
                    verdict = self._unless_flawed(verdict, (flaw for flaw, _ in judged[place].flaws))
                if not verdict.dropped_for:
                    kept.record(judged[place])
                yield verdict

    def _judged(self, name: str, verdicts: Mapping[int, Verdict]) -> dict[int, Inspected]:
        rows = {place: (name, it.row._replace(value=it.value)) for place, it in verdicts.items() if not it.dropped_for}
        return dict(zip(rows, self._surveyor.inspect(list(rows.values()), is_copy=True), strict=True))

    def _moves_space(self, it: Inspected) -> bool:
        kind = FlawKind.PROMPT_NOT_PREFIX
        return kind in self._policy.kinds and kind in it.mendable and any(flaw.kind is kind for flaw, _ in it.flaws)

    def _unless_flawed(self, verdict: Verdict, flaws: Iterable[Flaw]) -> Verdict:
        kinds, may_drop, max_length = self._policy
        fatal = (flaw for flaw in flaws if may_drop and flaw.kind in kinds and is_reason_to_drop(flaw, max_length))
        return Verdict(verdict.row, None, dropped_for=flaw) if (flaw := next(fatal, None)) else verdict


def _with_space_moved(verdict: Verdict) -> Verdict:
    row = dict(verdict.value)
    prompt = row["prompt"].rstrip(" ")
    row |= {name: row["prompt"][len(prompt) :] + row[name] for name in _ANSWERS if isinstance(row.get(name), str)}
    return Verdict(verdict.row, row | {"prompt": prompt}, [*verdict.mends, _MOVED_SPACE])


def _as_cells(row: dict[str, Any], stored: dict[str, str]) -> dict[str, str]:
    def cell(name: str, value: Any) -> str:
        if isinstance(value, str | None):
            return value or ""
        return (
            stored[name]
            if parsed_cell(stored.get(name), ("[", "{")) == value
            else json.dumps(value, ensure_ascii=False)
        )

    return {name: cell(name, value) for name, value in row.items()}
