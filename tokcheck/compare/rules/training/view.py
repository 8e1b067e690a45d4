"""What the rules about a training set share: its survey, and the way in which they report rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.probes.counterexamples import encoding
from tokcheck.compare.rule import Effect, Fault, RuleFunction, Stage, rule
from tokcheck.model.display import count, listing, quote
from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.model.memo import memoized
from tokcheck.model.parts import Gap
from tokcheck.model.report import Severity
from tokcheck.model.run import Run, TrainingData
from tokcheck.model.sequences import shared_length
from tokcheck.readers.examples import Encoded
from tokcheck.runtimes.runtime import Model
from tokcheck.training.cleaning import is_reason_to_drop
from tokcheck.training.flaws import FlawKind
from tokcheck.training.survey import Occurrences, Survey
from tokcheck.training.surveying import Surveyor, take_survey

_TOKENS_BEFORE, _TOKENS_AFTER = 6, 5
# A tokenizer's own class may add special tokens, or put them around a text, in code that we do not run.
_ABOUT_SPECIAL_TOKENS = (
    FlawKind.BOS_MISSING,
    FlawKind.STOP_MISSING,
    FlawKind.FOREIGN_MARKER,
    FlawKind.MARKER_SPLIT,
    FlawKind.MARKER_UNKNOWN,
)


_FILES = needs.each_side(
    lambda model: model.shows("files"),
    "is a server or a log, and no trainer loads those",
    Gap.UNKNOWN,
)
_NEEDS = (_FILES, needs.CONTINUATION, needs.encoder)
# The rule that reports each flaw which a cleaned copy may be rid of.
RULE_BY_FLAW: dict[FlawKind, str] = {}


def data_rule(*, effect: Effect, cleans: Sequence[FlawKind] = ()) -> Callable[[RuleFunction], RuleFunction]:
    def register(function: RuleFunction) -> RuleFunction:
        RULE_BY_FLAW.update(dict.fromkeys(cleans, function.__name__.replace("_", "-")))
        options = {"fix": "sometimes" if cleans else "never", "uses": ["files"], "needs": _NEEDS, "on_request": "data"}
        return rule(Stage.DATA, reads=["ids"], effect=effect, **options)(function)

    return register


class DataView(NamedTuple):
    model: Model
    data: TrainingData
    surveyor: Surveyor
    survey: Survey

    def details(self, kind: FlawKind) -> list[str]:
        return self.survey.found[kind].details if kind in self.survey.found else []

    def quoted(self, kind: FlawKind) -> str:
        return listing(map(quote, self.details(kind)))

    def is_encoded(self, kind: FlawKind) -> bool:
        """Whether the first row with this flaw holds ready ids."""
        found = self.survey.found.get(kind)
        return bool(found and found.sample and isinstance(found.sample.example, Encoded))

    def faults(
        self, kind: FlawKind, severity: Severity, what: str, help: str, notes: Sequence[str] = (), **evidence: Any
    ) -> Iterator[Fault]:
        """One fault if any row has this flaw. `what` completes a message that starts with the number of rows."""
        if (found := self.survey.found.get(kind)) is None:
            return
        evidence |= {"rows": found.rows, "first_rows": [place._asdict() for place in found.first]}
        if drawn := self._drawn(found):
            evidence["sample"] = {**found.first[0]._asdict(), "encodings": drawn}
        yield Fault(
            f"in {found.rows:,} of {count(self.survey.rows, 'row')}, {what}",
            self.data.name,
            severity,
            help=help,
            notes=[*self._row_lines(kind, found), *notes],
            evidence=evidence,
            subjects=[f"data {kind.name.lower()}"],
            assumes_complete=kind in _ABOUT_SPECIAL_TOKENS,
            promised_fix=self._promised_fix(found),
        )

    def _promised_fix(self, found: Occurrences) -> Literal["safe", "unsafe"] | None:
        """To drop every row is no repair."""
        if not self.data.paths or found.flaw.kind not in RULE_BY_FLAW:
            return None
        if 0 < found.rows - found.mendable < self.survey.rows and is_reason_to_drop(found.flaw, self.data.max_length):
            return "unsafe"
        return "safe" if found.mendable else None

    def _row_lines(self, kind: FlawKind, found: Occurrences) -> list[str]:
        numbers = [f"{it.row}" + (f" of {it.path}" if it.path != self.data.name else "") for it in found.first]
        rest = found.rows - len(numbers)
        if kind in (FlawKind.UNREADABLE, FlawKind.REJECTED):
            lines = [f"row {number}: {place.detail}" for number, place in zip(numbers, found.first, strict=True)]
            return lines + ([f"and {count(rest, 'more row')}"] if rest else [])
        return [
            f"{'row' if found.rows == 1 else 'rows'} {', '.join(numbers)}" + (f" and {rest:,} more" if rest else "")
        ]

    def _drawn(self, found: Occurrences) -> dict[str, Any]:
        """The tokens around the flaw, in the first row that has it."""
        sample, position = found.sample, found.flaw.position
        if sample is None or not sample.ids or found.flaw.kind is FlawKind.ROLE_RENAMED:
            return {}
        tokenizer = self.surveyor.preparer.tokenizer
        if position is None and (near := found.flaw.near_text) and near in sample.text:
            before = sample.text[: sample.text.index(near) + len(near)]
            attempts = (tokenizer.encode(before, add_special) or [] for add_special in (False, True))
            position = max(max(shared_length(ids, sample.ids) for ids in attempts) - 1, 0)
        position = len(sample.ids) - 1 if position is None else position % len(sample.ids)
        window = slice(max(position - _TOKENS_BEFORE, 0), position + _TOKENS_AFTER + 1)
        sides = {f"row {found.first[0].row}": sample.ids}
        if found.flaw.kind is FlawKind.PROMPT_NOT_PREFIX:
            sides = {"prompt alone": sample.prompt_ids or [], **sides}
        elif found.flaw.kind is FlawKind.CUT:
            sides = {**sides, "after the cut": sample.ids[: position + 1]}
        return {label: encoding(tokenizer, ids[window]) for label, ids in sides.items()}


@memoized
def _views_by_model(run: Run) -> dict[str, DataView | EncodeError | UnsupportedError]:
    return {}


def data_view(model: Model, run: Run) -> DataView:
    """The first call reads the whole set. Its failure is remembered too, so that no later rule reads it again."""
    results = _views_by_model(run)
    if model.path not in results:
        assert run.data is not None
        try:
            surveyor = Surveyor(model, run.data.text_field, run.data.max_length)
            results[model.path] = DataView(model, run.data, surveyor, take_survey(model, surveyor, run.data, run))
        except (EncodeError, UnsupportedError) as error:
            results[model.path] = error
    if isinstance(result := results[model.path], Exception):
        raise result
    return result


def keep_view(view: DataView, run: Run) -> None:
    """For a survey that was taken on the way, so that the rules do not read the set again."""
    _views_by_model(run)[view.model.path] = view


def why_no_trainer_takes(model: Model) -> str | None:
    unmet = needs.first_unmet(_NEEDS, {needs.MODEL: model})
    return unmet.reason if unmet else None


def why_not_surveyed(model: Model, run: Run) -> str | None:
    if reason := why_no_trainer_takes(model):
        return reason
    try:
        data_view(model, run)
    except (EncodeError, UnsupportedError) as error:
        return str(error)
    return None
