"""Chooses which of the findings' edits to apply, and tries them in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tokcheck.compare.ledger import Entry, Ledger
from tokcheck.compare.rule import Stage
from tokcheck.compare.rules.vocabulary.tokens import ROWS_KEY
from tokcheck.editing.apply import apply, expecting_current
from tokcheck.fix.assignments import parse_assignment
from tokcheck.fix.changes import changes_between
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError, ReadError, UsageError
from tokcheck.model.gguf import ROLE_KEYS
from tokcheck.model.report import Change
from tokcheck.runtimes.runtime import Model

Judge = Callable[[Model], Ledger]
Step = tuple[Entry, list[Edit]]
# One repair can uncover the next fault: nothing can be said about ids until the file loads.
_MOST_ROUNDS = 4
_ABOUT_IDS = {"tokens", "kinds", "scores", "matching", "stops", *ROLE_KEYS}

# Beside the container and architecture stages. Other errors are reported, but the user may know better.
_STOPS_LOADING = {
    *("token-repeated", "array-too-short", "embedding-rows-mismatch", "load-refused", "id-out-of-range"),
    *("pre-unknown", "template-invalid", "template-unsafe", "template-runaway"),
}


@dataclass(frozen=True)
class Plan:
    edited: Model
    changes: tuple[Change, ...]
    remaining: Ledger
    # The fingerprints of the findings whose edits were tried and would not do, so that they are not offered again.
    refused: frozenset[str] = frozenset()


def plan_fixes(model: Model, judge: Judge, wanted: Callable[[Entry], bool], unsafe: bool) -> Plan:
    plan = Plan(model, (), judge(model))
    tried: set[str] = set()
    for _ in range(_MOST_ROUNDS):
        steps = [
            (entry, edits)
            for entry, edits in _steps(plan)
            if wanted(entry) and entry.fingerprint not in tried and (unsafe or all(edit.safe for edit in edits))
        ]
        if not steps:
            break
        tried.update(entry.fingerprint for entry, _ in steps)
        together = _extended(plan, steps, judge)
        if together is not None:
            plan = together
        elif len(steps) > 1:
            for step in steps:
                plan = _extended(plan, [step], judge) or plan
    offered = {entry.fingerprint for entry in plan.remaining.entries if entry.edits and entry.severity != "note"}
    # While some edit is untried, such as an unsafe one, those that failed may only be waiting for it.
    return replace(plan, refused=frozenset(offered)) if offered <= tried else plan


def _steps(plan: Plan) -> Iterator[Step]:
    """Each edit was found with the earlier ones applied. Noting what it replaces stops it if they are left out."""
    entries = [entry for entry in plan.remaining.entries if entry.edits and entry.severity != "note"]
    # Such an edit serves to explain other findings. Storing it would part the tokens from their embedding rows.
    if any(entry.fault.evidence.get(ROWS_KEY) == "moved" for entry in entries):
        entries = [entry for entry in entries if not any(edit.setting in _ABOUT_IDS for edit in entry.edits)]
    model = plan.edited
    for entry in entries:
        edits = []
        try:
            for edit in entry.edits:
                edits.append(expecting_current(model, edit))
                model = apply(model, edits[-1:]) if len(entries) > 1 or len(entry.edits) > 1 else model
        except EditError:
            continue
        yield entry, edits


def _extended(plan: Plan, steps: list[Step], judge: Judge) -> Plan | None:
    """None if the edits conflict, change nothing, or bring a new error or a finding whose edit would take them back."""
    model, changes = plan.edited, list(plan.changes)
    for entry, edits in steps:
        try:
            edited = apply(model, edits)
        except EditError:
            return None
        changes += changes_between(model, edited, entry.rule.name, all(edit.safe for edit in edits))
        model = edited
    if len(changes) == len(plan.changes):
        return None
    ledger = judge(model)
    known = _rules_to_mend(plan.remaining, with_warnings=True) | {skip.rule for skip in plan.remaining.skipped}
    return Plan(model, tuple(changes), ledger) if _rules_to_mend(ledger, with_warnings=False) <= known else None


def _rules_to_mend(ledger: Ledger, with_warnings: bool) -> set[str]:
    entries = (entry for cause in ledger.entries for entry in (cause, *cause.consequences))
    return {
        entry.rule.name
        for entry in entries
        if entry.fault.severity == "error"
        or (entry.edits and entry.fault.severity == "warning" and (with_warnings or entry.rule.paired))
    }


def plan_assignments(model: Model, words: Sequence[str], judge: Judge) -> Plan:
    keys = [word.partition("=")[0] for word in words]
    if repeated := next((key for key in keys if keys.count(key) > 1), None):
        raise UsageError(f"{repeated} is given twice")
    edited = model
    for word in words:
        try:
            edited = apply(edited, [parse_assignment(edited, word)])
        except (EditError, ReadError) as error:
            raise UsageError(f"{model.path}: cannot set {word.partition('=')[0]}: {error}") from error
    ledger = judge(edited)
    problems = _load_problems(edited, ledger)
    # A file that did not load before may be mended one value at a time.
    if problems and (new := problems.keys() - _load_problems(model, judge(model)).keys()):
        raise UsageError(f"{model.path}: refused, because it would not load: {problems[min(new)]}")
    return Plan(edited, tuple(changes_between(model, edited, None, safe=True)), ledger)


def _load_problems(model: Model, ledger: Ledger) -> dict[str, str]:
    entries = (entry for cause in ledger.entries for entry in (cause, *cause.consequences))
    problems = {
        f"{entry.fingerprint} {entry.fault.message}": entry.fault.message for entry in filter(_is_fatal, entries)
    }
    return problems | {f"~{refusal.message}": refusal.message for refusal in model.refusals}


def _is_fatal(entry: Entry) -> bool:
    rule = entry.rule
    is_error = entry.fault.severity == "error" or rule.name == "id-out-of-range"
    return is_error and (rule.stage <= Stage.ARCHITECTURE or rule.name in _STOPS_LOADING)
