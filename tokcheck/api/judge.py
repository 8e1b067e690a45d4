"""One set of options and one reference, applied to any number of models."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from typing import TypeVar

from tokcheck.api.selection import Selection
from tokcheck.compare.ledger import Ledger
from tokcheck.compare.runner import compare_pair
from tokcheck.compare.solo import check_alone
from tokcheck.fix.plan import Plan, plan_fixes
from tokcheck.model.errors import FileError
from tokcheck.model.report import Checked, Failure, Pair, Report
from tokcheck.runtimes.chat import rendering
from tokcheck.runtimes.loaded import Loaded

T = TypeVar("T")


class Judge:
    def __init__(self, selection: Selection, reference: Loaded | None = None, is_ancestor: bool = False) -> None:
        self.selection, self.reference, self._is_ancestor = selection, reference, is_ancestor
        self._last: tuple[Loaded, Ledger, Pair | None] | None = None
        if reference is not None:
            reference.warm_up()

    def report(self, model: Loaded, more_probes: Sequence[str] = ()) -> Report:
        ledger, pair = self._run(model, more_probes)
        report = Report(
            pairs=(pair,) if pair else (),
            checked=(Checked(path=model.path, runtime=model.runtime),),
            findings=tuple(ledger.findings()),
            skipped=tuple(ledger.skipped),
        )
        return self.selection.apply(report)

    def plan(self, model: Loaded, unsafe: bool) -> Plan:
        return plan_fixes(model, self.ledger, lambda entry: self.selection.keeps(entry.finding()), unsafe)

    def ledger(self, model: Loaded) -> Ledger:
        return self._run(model)[0]

    def _run(self, model: Loaded, more_probes: Sequence[str] = ()) -> tuple[Ledger, Pair | None]:
        if self._last is None or self._last[0] is not model:
            model.warm_up()
            rendering.warm_up(model)
            if self.reference is None:
                self._last = model, check_alone(model), None
            else:
                outcome = compare_pair(self.reference, model, self._is_ancestor, more_probes)
                self._last = model, outcome.ledger, outcome.pair
        return self._last[1:]


def report_on_each(sources: Sequence[T], report_on: Callable[[T], Report]) -> list[Report]:
    """One unreadable input does not stop the others. Its error is raised only if it is the only input."""
    reports = []
    for source in sources:
        try:
            reports.append(report_on(source))
        except FileError as error:
            if len(sources) == 1:
                raise
            reports.append(Report(errors=(Failure(path=error.path, message=error.cause),)))
    return reports


def merged(reports: Iterable[Report], selection: Selection | None = None) -> Report:
    """Joins every list. The result is a `FixReport` if one of them is."""
    reports = list(reports)
    kind = next((type(report) for report in reports if type(report) is not Report), Report)
    names = [item.name for item in fields(kind) if item.name != "fail_on"]
    joined = kind(**{name: tuple(item for report in reports for item in getattr(report, name, ())) for name in names})  # type: ignore[arg-type]
    # A warning about the reference comes once for each candidate.
    findings = {(finding.path, finding.fingerprint, finding.message): finding for finding in joined.findings}
    return replace(joined, findings=tuple(findings.values()), fail_on=selection.fail_on if selection else "error")
