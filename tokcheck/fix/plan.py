"""Chooses the edits that `fix` or `set` will write, and tries them in memory first."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from tokcheck.compare.ledger import Entry, Ledger
from tokcheck.compare.rule import Stage
from tokcheck.editing.apply import apply, expecting_current
from tokcheck.fix.assignments import parse_assignment
from tokcheck.fix.changes import changes_between
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError, EncodeError, ReadError, UnsupportedError, UsageError
from tokcheck.model.gguf import ROLE_KEYS
from tokcheck.model.report import Change
from tokcheck.runtimes.runtime import Model

RunRules = Callable[[Model], Ledger]
Step = tuple[Entry, list[Edit]]
# One repair can uncover the next fault: nothing can be said about ids until the file loads.
_MOST_ROUNDS = 6
_SETTINGS_WITH_IDS = {"tokens", "kinds", "scores", "matching", "stops", *ROLE_KEYS}


@dataclass(frozen=True)
class Plan:
    edited: Model
    changes: tuple[Change, ...]
    remaining: Ledger  # what the rules still find in `edited`
    # The fingerprints of the findings whose edits were tried and rejected, so that the report does not offer them.
    refused: frozenset[str] = frozenset()
    unsure: frozenset[str] = frozenset()  # those whose rewrite proved to be unsafe
    notices: tuple[str, ...] = ()


def plan_fixes(model: Model, run_rules: RunRules, wanted: Callable[[Entry], bool], unsafe: bool) -> Plan:
    start = Plan(model, (), run_rules(model))
    edit = partial(_with_edits, run_rules=run_rules, wanted=wanted, unsafe=unsafe)
    plan = edit(start)
    # A GGUF's tokenizer is replaced only where edits leave it wrong, and then in place of those edits.
    for entry in _with_rewrites(start, wanted, paired=True) if _tokenizer_errors(plan) else ():
        other = _rewritten(start, entry, run_rules, unsafe)
        if other.changes and _tokenizer_errors(other := edit(other)) < _tokenizer_errors(plan):
            plan = other
        elif not other.changes:
            plan = replace(plan, unsure=other.unsure, notices=other.notices)
    # New files come last, so that they are made from the repaired tokenizer.
    for entry in _with_rewrites(plan, wanted, paired=False):
        if entry.fingerprint in _fingerprints(plan.remaining) and (unsafe or entry.fault.promised_fix != "unsafe"):
            plan = _rewritten(plan, entry, run_rules, unsafe)
    return plan


def _fingerprints(ledger: Ledger) -> set[str]:
    return {entry.fingerprint for entry in ledger.every_entry()}


def _tokenizer_errors(plan: Plan) -> int:
    errors = (entry for entry in plan.remaining.every_entry() if entry.fault.severity == "error")
    return sum(Stage.ARCHITECTURE < entry.rule.stage < Stage.CHAT for entry in errors)


def _with_rewrites(plan: Plan, wanted: Callable[[Entry], bool], paired: bool) -> list[Entry]:
    if any(entry.fault.pins_ids for entry in plan.remaining.entries):
        return []
    entries = plan.remaining.every_entry()
    return [entry for entry in entries if entry.fault.rewrite and entry.rule.paired == paired and wanted(entry)]


def _rewritten(plan: Plan, entry: Entry, run_rules: RunRules, unsafe: bool) -> Plan:
    """The plan with the entry's rewrite, or else with a notice of why it is not made."""
    assert entry.fault.rewrite
    model, own = plan.edited, {entry.fingerprint}

    def noting(*messages: str) -> tuple[str, ...]:
        return (*plan.notices, *(f"{model.path}: {entry.rule.name}: {message}" for message in messages))

    try:
        rewrite = entry.fault.rewrite(model)
        edited = apply(model, rewrite.edits)
        ledger = run_rules(edited)
        doubts = [*rewrite.doubts, *_side_effects(plan.remaining, ledger, entry)]
    except (EditError, EncodeError, UnsupportedError) as error:
        return replace(plan, refused=plan.refused | own, notices=noting(f"the repair cannot be made: {error}"))
    if doubts and not unsafe:
        notices = noting(*(f"the repair needs --unsafe: {doubt}" for doubt in doubts))
        return replace(plan, unsure=plan.unsure | own, notices=notices)
    return replace(
        plan,
        edited=edited,
        changes=(*plan.changes, *changes_between(model, edited, entry.rule.name, safe=not doubts)),
        remaining=ledger,
        unsure=plan.unsure | own if doubts else plan.unsure,
        notices=noting(*doubts, *rewrite.remarks),
    )


def _side_effects(before: Ledger, after: Ledger, entry: Entry) -> list[str]:
    """The warnings that a new file brings. Raises `EditError` if it brings an error, or does not help."""
    if entry.fingerprint in _fingerprints(after):
        raise EditError("it would not mend this")
    if entry.rule.paired:
        return []  # edits follow, and the result is judged as a whole
    known = {(other.rule.name, other.fault.severity) for other in before.every_entry()}
    new = [other for other in after.every_entry() if (other.rule.name, other.fault.severity) not in known]
    for other in (other for other in new if other.fault.severity == "error"):
        raise EditError(f"then {other.fault.message}")
    caused = (other for other in new if not other.rule.is_forecast)
    return [f"then {other.fault.message}" for other in caused if other.fault.severity == "warning"]


def _with_edits(plan: Plan, run_rules: RunRules, wanted: Callable[[Entry], bool], unsafe: bool) -> Plan:
    tried: set[str] = set()

    def is_taken(entry: Entry) -> bool:
        return wanted(entry) and entry.fingerprint not in tried and (unsafe or all(edit.safe for edit in entry.edits))

    for _ in range(_MOST_ROUNDS):
        steps = [(entry, edits) for entry, edits in _steps(plan, is_taken) if is_taken(entry)]
        if not steps:
            break
        tried.update(entry.fingerprint for entry, _ in steps)
        before, together = plan, _with_steps(plan, steps, run_rules)
        if together is not None:
            plan = together
        elif len(steps) > 1:
            for step in steps:
                plan = _with_steps(plan, [step], run_rules) or plan
        if plan is not before:
            tried.clear()  # an edit that failed may fit now
    offered = {entry.fingerprint for entry in plan.remaining.entries if entry.edits and entry.severity != "note"}
    # An edit may have failed only because it needs another that was not tried, such as an unsafe one.
    return replace(plan, refused=frozenset(offered)) if offered <= tried else plan


def _steps(plan: Plan, is_taken: Callable[[Entry], bool]) -> Iterator[Step]:
    """Each edit records the value that it replaces, so that it fails without an earlier one that it assumes.

    Later rules have assumed the edits of the pair rules, even those that are not taken.
    """
    entries = [entry for entry in plan.remaining.entries if entry.edits and entry.severity != "note"]
    if any(entry.fault.pins_ids for entry in entries):
        entries = [entry for entry in entries if not any(edit.setting in _SETTINGS_WITH_IDS for edit in entry.edits)]
    model = plan.edited
    for entry in (entry for entry in entries if entry.rule.paired or is_taken(entry)):
        if model.artifact.modelfile != plan.edited.artifact.modelfile and "modelfile" in (
            it.setting for it in entry.edits
        ):
            continue  # a whole Modelfile would take back the earlier edits, so it is worked out again in the next round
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
    is_sound = _rules_to_mend(ledger, with_warnings=False) <= known
    return replace(plan, edited=model, changes=tuple(changes), remaining=ledger) if is_sound else None


def _rules_to_mend(ledger: Ledger, with_warnings: bool) -> set[str]:
    entries = ledger.every_entry()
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
        raise UsageError(f"{model.path}: refused, because the result would not load ({problems[min(new)]})")
    return Plan(edited, tuple(changes_between(model, edited, None, safe=True)), ledger)


def _load_problems(model: Model, ledger: Ledger) -> dict[str, str]:
    """With any other fault, `set` trusts the user."""
    fatal = filter(_is_fatal, ledger.every_entry())
    problems = {f"{entry.fingerprint} {entry.fault.message}": _explained(entry) for entry in fatal}
    return problems | {f"~{refusal.message}": refusal.message for refusal in model.refusals}


def _explained(entry: Entry) -> str:
    """A template is the user's own text, so the help says how to write it. Other help is for a file as it came."""
    fault = entry.fault
    return f"{fault.message}; {fault.help}" if "prompts" in entry.rule.reads and fault.help else fault.message


def _is_fatal(entry: Entry) -> bool:
    return entry.fault.is_never_meant or (entry.effect == "loads" and entry.fault.severity == "error")
