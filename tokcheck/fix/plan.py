"""Chooses the edits that `fix` or `set` will write, and tries them in memory first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tokcheck.compare.ledger import Entry, Ledger
from tokcheck.compare.rule import Stage
from tokcheck.editing.apply import apply, expecting_current
from tokcheck.fix.assignments import parse_assignment
from tokcheck.fix.changes import changes_between
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError, ReadError, UsageError
from tokcheck.model.gguf import ROLE_KEYS
from tokcheck.model.report import Change
from tokcheck.runtimes.runtime import Model

RunRules = Callable[[Model], Ledger]
Step = tuple[Entry, list[Edit]]
# One repair can uncover the next fault: nothing can be said about ids until the file loads.
_MOST_ROUNDS = 4
_SETTINGS_WITH_IDS = {"tokens", "kinds", "scores", "matching", "stops", *ROLE_KEYS}

# `set` refuses to cause these errors, or one of the container or architecture stage. With others, it trusts the user.
_PREVENTS_LOADING = {
    *("token-repeated", "array-too-short", "embedding-rows-mismatch", "load-refused", "id-out-of-range"),
    *("pre-unknown", "template-invalid", "template-unsafe", "template-runaway", "template-not-portable"),
}


@dataclass(frozen=True)
class Plan:
    edited: Model
    changes: tuple[Change, ...]
    remaining: Ledger  # what the rules still find in `edited`
    # The fingerprints of the findings whose edits were tried and rejected, so that the report does not offer them.
    refused: frozenset[str] = frozenset()


def plan_fixes(model: Model, run_rules: RunRules, wanted: Callable[[Entry], bool], unsafe: bool) -> Plan:
    plan = Plan(model, (), run_rules(model))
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
        together = _with_steps(plan, steps, run_rules)
        if together is not None:
            plan = together
        elif len(steps) > 1:
            for step in steps:
                plan = _with_steps(plan, [step], run_rules) or plan
    offered = {entry.fingerprint for entry in plan.remaining.entries if entry.edits and entry.severity != "note"}
    # An edit may have failed only because it needs another that was not tried, such as an unsafe one.
    return replace(plan, refused=frozenset(offered)) if offered <= tried else plan


def _steps(plan: Plan) -> Iterator[Step]:
    """Each edit assumes the earlier ones. It records the value that it replaces, so that it fails without them."""
    entries = [entry for entry in plan.remaining.entries if entry.edits and entry.severity != "note"]
    if any(entry.fault.pins_ids for entry in entries):
        entries = [entry for entry in entries if not any(edit.setting in _SETTINGS_WITH_IDS for edit in entry.edits)]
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


def _with_steps(plan: Plan, steps: list[Step], run_rules: RunRules) -> Plan | None:
    """None if the edits conflict, change nothing, cause a new error, or cause a finding whose edit reverts them."""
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
    ledger = run_rules(model)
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


def plan_assignments(model: Model, words: Sequence[str], run_rules: RunRules) -> Plan:
    keys = [word.partition("=")[0] for word in words]
    if repeated := next((key for key in keys if keys.count(key) > 1), None):
        raise UsageError(f"{repeated} is given twice")
    edited = model
    for word in words:
        try:
            edited = apply(edited, [parse_assignment(edited, word)])
        except (EditError, ReadError) as error:
            raise UsageError(f"{model.path}: cannot set {word.partition('=')[0]}: {error}") from error
    ledger = run_rules(edited)
    problems = _load_problems(edited, ledger)
    # Only new problems are refused, so that a file that does not load can be repaired one value at a time.
    if problems and (new := problems.keys() - _load_problems(model, run_rules(model)).keys()):
        raise UsageError(f"{model.path}: refused, because it would not load: {problems[min(new)]}")
    return Plan(edited, tuple(changes_between(model, edited, None, safe=True)), ledger)


def _load_problems(model: Model, ledger: Ledger) -> dict[str, str]:
    entries = (entry for cause in ledger.entries for entry in (cause, *cause.consequences))
    problems = {f"{entry.fingerprint} {entry.fault.message}": _explained(entry) for entry in filter(_is_fatal, entries)}
    return problems | {f"~{refusal.message}": refusal.message for refusal in model.refusals}


def _explained(entry: Entry) -> str:
    fault = entry.fault
    return f"{fault.message}; {fault.help}" if entry.rule.name == "template-not-portable" else fault.message


def _is_fatal(entry: Entry) -> bool:
    rule = entry.rule
    is_error = entry.fault.severity == "error" or rule.name == "id-out-of-range"
    is_listed = rule.name in _PREVENTS_LOADING or "prevents_loading" in entry.fault.evidence
    return is_error and (rule.stage <= Stage.ARCHITECTURE or is_listed)
