"""Runs the rules that judge one artifact alone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from tokcheck.compare.gate import faults_of
from tokcheck.compare.ledger import Entry, Ledger
from tokcheck.compare.needs import Unmet, purpose_unmet
from tokcheck.compare.novelty import as_out_of_date, may_be_newer
from tokcheck.compare.rule import Fault, Rule
from tokcheck.editing.apply import apply
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.model.gguf import ROLE_KEYS
from tokcheck.model.parts import Gap
from tokcheck.model.run import Run
from tokcheck.runtimes.runtime import Model

# How many earlier repairs are tried as the cause of a fault. Each trial loads the vocabulary again.
_MOST_TRIALS = 6


def gives_roles_to_real_tokens(model: Model, edits: Sequence[Edit]) -> bool:
    """An id without an embedding row can be neither read nor written by the model, so no role may go to it."""
    ids = [edit.value for edit in edits if edit.setting in ROLE_KEYS and edit.value is not None]
    ids += [i for edit in edits if edit.setting == "stops" for i in edit.value if i not in (model.stops or ())]
    rows = model.embedding_rows if ids else None
    return rows is None or max(ids) < rows.value


class SoloRun:
    def __init__(
        self, model: Model, ledger: Ledger, run: Run, reference: Model | None = None, is_source: bool = False
    ) -> None:
        self._run_context = run
        self._source = reference if is_source else None
        self._model, self._ledger, self._reference = model, ledger, reference
        self._trials: dict[Entry, Model | None] = {}

    def run(self, rules: Iterable[Rule]) -> None:
        had_run_away, rules = self._model.has_run_away, list(rules)
        for rule in rules:
            self._run(rule)
        if self._model.has_run_away and not had_run_away:
            self._report_runaway(rules)

    def _report_runaway(self, rules: Iterable[Rule]) -> None:
        """A regex that hangs is noticed only when a rule encodes, after those about loading the tokenizer have run."""
        reported = {entry.rule for entry in self._ledger.every_entry()}
        for rule in rules:
            if rule.effect == "loads" and "types" in rule.reads and rule not in reported:
                for fault in faults_of(rule, self._model, self._run_context):
                    self._record(Entry(rule, fault, self._model.path))

    def _run(self, rule: Rule) -> None:
        skip = partial(self._ledger.skip, rule, self._model.path)
        # A conversion may lose the key that says what the model is for, so the source's purpose counts too.
        if self._source and (unmet := purpose_unmet(rule.needs, self._model, self._source)):
            skip(unmet)
            return
        for fault in faults_of(rule, self._model, self._run_context, skip):
            self._record(Entry(rule, fault, self._model.path))

    def _record(self, entry: Entry) -> None:
        if entry.is_quiet or (entry.fault.is_guess and entry.fault.severity != "error" and self._reference):
            self._ledger.quiet.append(entry)
            return
        if entry.fault.unknown_name and may_be_newer(
            self._model, None if self._run_context.is_ancestor else self._reference
        ):
            entry.fault = as_out_of_date(entry.fault)
        if self._reference and entry.fault.severity == "note" and entry.fault.promised_fix:
            # A model that is to be like its reference is not improved on.
            entry.fault = replace(entry.fault, rewrite=None, promised_fix=None)
        is_harmless = entry.fault.is_harmless_beside
        if self._reference and is_harmless and entry.fault.severity == "error" and is_harmless(self._reference):
            notes = [*entry.fault.notes, "the ids in use are still those of the reference"]
            entry.fault = replace(entry.fault, severity="warning", notes=notes)
        cause = self._ledger.cause_of(entry) or self._cured_by(entry) or self._unexplained_behind(entry)
        # If the cause has a repair, prefer it to this fault's, which is guessed from the file alone.
        if not (cause and cause.edits):
            entry.edits = list(entry.fault.edits)
            if entry.edits and not (gives_roles_to_real_tokens(self._model, entry.edits) and self._trial(entry)):
                entry.edits = []
        if cause is None and self._is_inherited(entry):
            entry.fault = replace(entry.fault, blame="reference")
        is_cure = bool(cause and entry.edits and not cause.rule.paired and self._cures(entry, cause))
        self._ledger.add(entry, cause, is_cure)

    def _cured_by(self, entry: Entry) -> Entry | None:
        """The earlier finding whose repair makes this one go away."""
        if entry.fault.severity == "note" or entry.rule.on_request:  # a costly rule is not run a second time
            return None
        causes = [other for other in self._ledger.entries if other.edits and other.can_cause(entry)]
        tried = (cause for cause in causes[:_MOST_TRIALS] if cause.rule is not entry.rule)
        return next((cause for cause in tried if self._cures(cause, entry)), None)

    def _unexplained_behind(self, entry: Entry) -> Entry | None:
        """A guess describes a difference that the reference has shown, and that no rule has explained."""
        if not entry.fault.is_guess:
            return None
        unexplained = (it for it in self._ledger.entries if it.fault.is_unexplained)
        return next((it for it in unexplained if it.rule.stage is entry.rule.stage), None)

    def _cures(self, repair: Entry, entry: Entry) -> bool:
        if (edited := self._trial(repair)) is None:
            return False
        skips: list[Unmet] = []
        remaining = [
            fault
            for fault in faults_of(entry.rule, edited, self._run_context, skips.append)
            if fault.severity != "note"
        ]
        is_judged = all(unmet.gap is not Gap.UNKNOWN for unmet in skips)
        return is_judged and not any(_is_same(entry.fault, fault) for fault in remaining)

    def _trial(self, entry: Entry) -> Model | None:
        if entry not in self._trials:
            try:
                self._trials[entry] = apply(self._model, entry.edits)
            except EditError:
                self._trials[entry] = None
        return self._trials[entry]

    def _is_inherited(self, entry: Entry) -> bool:
        if self._reference is None or entry.fault.blame != "candidate" or entry.fault.severity == "note":
            return False
        return any(
            set(f.subjects) == set(entry.fault.subjects)
            for f in faults_of(entry.rule, self._reference, self._run_context)
        )


def _is_same(fault: Fault, other: Fault) -> bool:
    return str(fault.location) == str(other.location) and (
        not fault.subjects or not set(fault.subjects).isdisjoint(other.subjects)
    )
