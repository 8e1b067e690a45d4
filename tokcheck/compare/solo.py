"""Runs the rules that judge one artifact alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from tokcheck.compare.ledger import Entry, Ledger
from tokcheck.compare.rule import Fault, Rule, UncheckedError
from tokcheck.editing.apply import apply
from tokcheck.model.errors import EditError, EncodeError, UnsupportedError
from tokcheck.model.report import Skip
from tokcheck.runtimes.loaded import Loaded

# Each trial loads the vocabulary again, and a file with this many faults gains little from finer blame.
_MOST_TRIALS = 6
_REFUSAL_RULE = "load-refused"


def faults_of(rule: Rule, subject: Any, on_skip: Callable[[str], None] = lambda _: None) -> list[Fault]:
    faults: list[Fault] = []
    try:
        _need_enough(rule, (subject.reference, subject.candidate) if rule.paired else (subject,))
        for fault in rule.function(subject):
            faults.append(fault)  # one by one, to keep what was found before a skip
    except (UncheckedError, EncodeError, UnsupportedError) as error:
        on_skip(str(error))
    return faults


def _need_enough(rule: Rule, models: Iterable[Loaded]) -> None:
    for model in models:
        if model.partial and model.partial.enough_for.isdisjoint((rule.name, rule.stage.name)):
            raise UncheckedError(model.partial.reason)


class SoloRun:
    def __init__(self, model: Loaded, ledger: Ledger, reference: Loaded | None = None) -> None:
        self._model, self._ledger, self._reference = model, ledger, reference
        self._trials: dict[Entry, Loaded | None] = {}

    def run(self, rules: Iterable[Rule]) -> None:
        refusal = None
        for rule in rules:
            if rule.name == _REFUSAL_RULE and not self._model.has_run_away:
                refusal = rule
            self._run(rule)
        # A pattern that never ends shows only when a later rule encodes, and must not pass as a mere skip.
        if refusal and self._model.has_run_away and all(entry.rule is not refusal for entry in self._ledger.entries):
            self._run(refusal)

    def _run(self, rule: Rule) -> None:
        for fault in faults_of(rule, self._model, partial(self._skip, rule.name)):
            self._record(Entry(rule, fault, self._model.path))

    def _skip(self, rule: str, reason: str) -> None:
        self._ledger.skipped.append(Skip(rule=rule, path=self._model.path, reason=reason))

    def _record(self, entry: Entry) -> None:
        if entry.fault.is_guess and entry.fault.severity != "error" and self._reference is not None:
            return
        cause = self._ledger.cause_of(entry) or self._cured_by(entry)
        # A cause that has a repair of its own knows better than a guess made from the file alone.
        if not (cause and cause.edits):
            entry.edits = list(entry.fault.edits)
            if entry.edits and self._trial(entry) is None:
                entry.edits = []
        if cause is None and self._is_inherited(entry):
            entry.fault = replace(entry.fault, blame="reference")
        self._ledger.add(entry, cause)

    def _cured_by(self, entry: Entry) -> Entry | None:
        """The earlier finding whose repair makes this one go away."""
        if entry.fault.severity == "note":
            return None
        causes = [other for other in self._ledger.entries if other.edits and other.can_cause(entry)]
        for cause in causes[:_MOST_TRIALS]:
            skips: list[str] = []
            if cause.rule is not entry.rule and (edited := self._trial(cause)):
                remaining = [fault for fault in faults_of(entry.rule, edited, skips.append) if fault.severity != "note"]
                if not skips and not any(_is_same(entry.fault, fault) for fault in remaining):
                    return cause
        return None

    def _trial(self, entry: Entry) -> Loaded | None:
        if entry not in self._trials:
            try:
                self._trials[entry] = apply(self._model, entry.edits)
            except EditError:
                self._trials[entry] = None
        return self._trials[entry]

    def _is_inherited(self, entry: Entry) -> bool:
        if self._reference is None or entry.fault.blame != "candidate" or entry.fault.severity == "note":
            return False
        return any(set(f.subjects) == set(entry.fault.subjects) for f in faults_of(entry.rule, self._reference))


def _is_same(fault: Fault, other: Fault) -> bool:
    return fault.location == other.location and (
        not fault.subjects or not set(fault.subjects).isdisjoint(other.subjects)
    )
