"""Plans the edits of `tokcheck set`, and refuses a result that would not load."""

from __future__ import annotations

from collections.abc import Sequence

from tokcheck.compare.ledger import Entry, Ledger
from tokcheck.compare.rule import Stage
from tokcheck.editing.apply import apply
from tokcheck.fix.assignments import parse_assignment
from tokcheck.fix.changes import changes_between
from tokcheck.fix.plan import Judge, Plan
from tokcheck.model.errors import EditError, ReadError, UsageError
from tokcheck.runtimes.runtime import Model

# Beside the container and architecture stages. Other errors are reported, but the user may know better.
_STOPS_LOADING = {
    *("token-repeated", "array-too-short", "embedding-rows-mismatch", "load-refused", "id-out-of-range"),
    *("pre-unknown", "template-invalid", "template-unsafe", "template-runaway"),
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
