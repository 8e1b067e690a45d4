"""Applies one set of options and one reference to any number of models, and joins their reports."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

from tokcheck.api.selection import AnyReport, Selection
from tokcheck.api.suggested_outputs import for_model
from tokcheck.compare.ledger import Ledger
from tokcheck.compare.natural_skips import graded_skip
from tokcheck.compare.resaving import with_one_resaving_warning
from tokcheck.compare.reuse import tokenizer_inputs
from tokcheck.compare.rules.chat.abilities import abilities_of, purpose_name
from tokcheck.compare.runner import Outcome, judge_projector, run_rules
from tokcheck.compare.runs_on import Versions
from tokcheck.compare.targeting import targets_of
from tokcheck.fix.plan import Plan, plan_fixes
from tokcheck.model.computation import Computation
from tokcheck.model.errors import FileError, RunError
from tokcheck.model.report import WHOLE_FILE, Checked, Failure, Report, Skip
from tokcheck.model.run import Run
from tokcheck.readers.adapter import weights_file
from tokcheck.readers.gguf_purpose import accessory_kind, is_projector, projector_width, reason_to_skip
from tokcheck.runtimes.chat.prompts import renderable
from tokcheck.runtimes.chat.rendering import start_renderer
from tokcheck.runtimes.peft.weights import adapter_weights
from tokcheck.runtimes.runtime import Model

if TYPE_CHECKING:
    from tokcheck.running.both import Runner

T = TypeVar("T")


class Checker:
    def __init__(
        self, selection: Selection, run: Run, reference: Model | None = None, runner: Runner | None = None
    ) -> None:
        self.selection, self.reference, self._runner = selection, reference, runner
        self.run = replace(run, targets=selection.targets)
        # Opens, one by one, the other models of this call.
        self.companions: Callable[[], Iterable[Model]] = tuple
        # For each model so far, the words with which a suggested `fix` says where it writes.
        self.outputs: dict[str, tuple[str, ...]] = {}
        self._last: tuple[Model, Outcome] | None = None
        # Each distinct tokenizer so far, with what was found about its first file.
        self._tokenizers: list[tuple[Any, Outcome]] = []
        if reference is not None:
            reference.tokenizer.start_loading()

    def forget_tokenizers(self) -> None:
        """Frees them at once. A model refers to itself, and the command line runs without the garbage collector."""
        if self._last is not None:
            self._last, self._tokenizers = None, []
            gc.collect()

    def report(self, model: Model, more_probes: Sequence[str] = ()) -> Report:
        if is_projector(model.artifact) and (owner := self._owner_of(model)):
            return self._report_on_projector(owner, model)
        if reason := reason_to_skip(model.artifact):
            return Report(skipped=(Skip(rule=WHOLE_FILE, path=model.path, reason=reason),))
        computation, errors = self._compute(model)
        outcome = self._run(model, more_probes, computation=computation)
        self.outputs[model.path] = for_model(model.artifact, outcome.ledger)
        idle = self.selection.asked_for(outcome.ledger.idle, model.path)
        sides = [side for side in (self._reference_for(model), model) if side and not _is_bare_adapter(side)]
        report = Report(
            pairs=(replace(outcome.pair, run=computation),) if outcome.pair else (),
            checked=(self._described(model, outcome),),
            findings=tuple(outcome.ledger.findings()),
            skipped=(*(graded_skip(skip, sides) for skip in outcome.ledger.skipped), *idle),
            errors=(*errors, *_nothing_to_judge(model)),
            not_encoded=tuple(
                Failure(path=side.path, message=str(side.encode_error)) for side in sides if side.encode_error
            ),
        )
        report = self.selection.apply(report)
        return replace(report, findings=with_one_resaving_warning(report.findings))

    def _described(self, model: Model, outcome: Outcome) -> Checked:
        return Checked(
            path=model.path,
            runtime=model.runtime.name,
            same_as=outcome.same_as,
            purpose=purpose_name(model),
            abilities=abilities_of(model),
            **self._versions(model, outcome.ledger),
        )

    def _versions(self, model: Model, ledger: Ledger) -> dict[str, Any]:
        versions = Versions(model, ledger, self.selection.ignored_for(model.path))
        targets = targets_of(model, self.run) if self.run.targets else ()
        return {"runs_on": versions.table(), "targets": versions.verdicts(targets)}

    def _owner_of(self, projector: Model) -> Model | None:
        """The reference, or else the model among those named with it that it fits. If it fits none, the first."""
        width = projector_width(projector.artifact)
        if width is None or (self.reference and self.reference.artifact.adapter):
            return None
        first = None
        for model in [self.reference] if self.reference else self.companions():
            hidden = model.config.hidden if model.config and not accessory_kind(model.artifact) else None
            if hidden and hidden.value == width.value:
                return model
            first = first or (model if hidden else None)
        return first

    def _report_on_projector(self, owner: Model, projector: Model) -> Report:
        ledger = judge_projector(owner, projector, self.run)
        checked = Checked(path=projector.path, runtime=projector.runtime.name, **self._versions(projector, ledger))
        report = Report(checked=(checked,), findings=tuple(ledger.findings()), skipped=tuple(ledger.skipped))
        return self.selection.apply(report)

    def _compute(self, model: Model) -> tuple[Computation | None, tuple[Failure, ...]]:
        """A model that cannot be run fails the call, and its files are still compared."""
        try:
            return self._runner.compute(model) if self._runner else None, ()
        except RunError as error:
            return None, (Failure(path=error.path, message=error.cause),)

    def objection(self, model: Model, unsafe: bool = False) -> Report | None:
        """The report of a `fix` that must not go ahead, because the reference is not this model's source."""
        if accessory_kind(model.artifact) or (objection := self._run(model).objection) is None:
            return None
        if unsafe and objection.yields_to_unsafe:
            return None
        report = self.report(model)
        # `--ignore` and the baseline must not hide this finding, because the requested repair did not happen.
        return replace(report, findings=(objection.finding,), hidden=(), skipped=())

    def plan(self, model: Model, unsafe: bool) -> Plan:
        if accessory_kind(model.artifact):
            return Plan(model, (), Ledger())
        self._run(model)
        return plan_fixes(model, self.ledger, lambda entry: self.selection.keeps(entry.finding()), unsafe)

    def ledger(self, model: Model) -> Ledger:
        """Checks a model that was edited in memory. The result is not reused, so the written file is checked afresh."""
        return Ledger() if accessory_kind(model.artifact) else self._run(model, is_stored=False).ledger

    def _reference_for(self, model: Model) -> Model | None:
        """An adapter that uses the reference's own tokenizer, or has none, gives nothing to compare."""
        adapter, reference = model.artifact.adapter, self.reference
        if adapter and reference and not adapter.has_tokenizer:
            return None if adapter.base is reference.artifact or _is_bare_adapter(model) else reference
        return reference

    def _run(
        self,
        model: Model,
        more_probes: Sequence[str] = (),
        is_stored: bool = True,
        computation: Computation | None = None,
    ) -> Outcome:
        if self._last is None or self._last[0] is not model:
            # Start the encoder's and the renderer's processes now, so that they load while the first rules run.
            model.tokenizer.start_loading()
            if renderable(model):
                start_renderer()
            inputs = tokenizer_inputs(model)
            earlier = next((outcome for seen, outcome in self._tokenizers if seen == inputs), None)
            run = replace(self.run, computation=computation)
            self._last = model, run_rules(self._reference_for(model), model, run, more_probes, earlier)
            if is_stored and inputs is not None and earlier is None:
                self._tokenizers.append((inputs, self._last[1]))
        return self._last[1]


def _is_bare_adapter(model: Model) -> bool:
    return model.artifact.adapter is not None and not model.artifact.parts


def _nothing_to_judge(model: Model) -> tuple[Failure, ...]:
    """An adapter without a tokenizer is no pass unless its tensors were held against a base."""
    adapter = model.artifact.adapter
    if adapter is None or adapter.has_tokenizer or (adapter.base and adapter_weights(model.artifact)):
        return ()
    reason = adapter.why_no_base or f"it has no tokenizer, and no {weights_file(model.artifact)} that can be read"
    return (Failure(path=model.path, message=f"the adapter cannot be judged: {reason}"),)


def report_on_each(sources: Sequence[T], report_on: Callable[[T], Report]) -> list[Report]:
    """One unreadable input does not stop the others. Its error is raised only if it is the only input."""
    if len(sources) == 1:
        return [report_on(sources[0])]
    return [report_or_failure(source, report_on) for source in sources]


def report_or_failure(source: T, report_on: Callable[[T], Report]) -> Report:
    try:
        return report_on(source)
    except FileError as error:
        return Report(errors=(Failure(path=error.path, message=error.cause),))


def merged(reports: Iterable[Report], selection: Selection | None = None) -> Report:
    """Joins several reports into one. The result is a `FixReport` if one of them is."""
    reports = list(reports)
    kind = next((type(report) for report in reports if type(report) is not Report), Report)
    names = [item.name for item in fields(kind) if item.name != "fail_on"]
    lists: dict[str, Any] = {name: tuple(item for one in reports for item in getattr(one, name, ())) for name in names}
    joined = kind(**lists)
    # A warning about the reference comes once for each candidate.
    findings = {(finding.path, finding.fingerprint, finding.message): finding for finding in joined.findings}
    return replace(
        joined,
        findings=tuple(findings.values()),
        skipped=tuple(dict.fromkeys(joined.skipped)),
        not_encoded=tuple(dict.fromkeys(joined.not_encoded)),
        errors=tuple(dict.fromkeys(joined.errors)),
        fail_on=selection.fail_on if selection else "error",
    )


def failing_if_unchecked(report: AnyReport, select: Collection[str] = ()) -> AnyReport:
    """A run that judged no model, or ran none of the rules that it selected, must not look like a pass."""
    if report.errors or report.findings or report.hidden:
        return report
    skipped = {(skip.path, skip.rule) for skip in report.skipped}
    if any(not select or any((item.path, rule) not in skipped for rule in select) for item in report.checked):
        return report
    reason = "every selected rule was skipped" if report.checked else "no input is a model with a tokenizer"
    return replace(report, errors=(Failure(path="", message=f"nothing was checked: {reason}"),))
