"""`compare` and `check`."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from tokcheck.api.boundary import public
from tokcheck.api.inputs import open_model
from tokcheck.api.selection import RuleNames, Selection
from tokcheck.compare.ledger import Ledger
from tokcheck.compare.runner import compare_pair
from tokcheck.compare.solo import check_alone
from tokcheck.model.errors import FileError
from tokcheck.model.report import Checked, Failure, Pair, Report, Severity, Skip
from tokcheck.runtimes.loaded import Loaded
from tokcheck.runtimes.real_engines import engine_names


@public
def compare(
    reference: object,
    candidate: object,
    *more: object,
    select: RuleNames = (),
    ignore: RuleNames = (),
    require: RuleNames = (),
    fail_on: Severity = "error",
    engine: str | Iterable[str] = (),
    corpus: str | os.PathLike[str] | None = None,
    corpus_field: str | None = None,
    jobs: int = 1,
) -> Report:
    """Reports what each candidate gets wrong, taking the reference as right."""
    selection = Selection.of(select, ignore, require, fail_on)
    engines = engine_names(engine)
    source = open_model(reference, engines)
    source.warm_up()

    def judge(model: Loaded) -> Report:
        tally = None
        if corpus is not None and not (source.obstacle or model.obstacle):
            from tokcheck.api.measuring import measure_corpus

            tally = measure_corpus(source, model, corpus, corpus_field, jobs, engines)
        outcome = compare_pair(source, model, more_probes=tally.probes() if tally else ())
        if corpus is not None and tally is None:
            outcome.ledger.skipped.append(Skip(rule="corpus", path=model.path, reason="one side cannot encode"))
        measured = tally.summary(source, model) if tally else None
        return report_of(model, outcome.ledger, replace(outcome.pair, corpus=measured))

    return selection.apply(_judge_each((candidate, *more), engines, judge))


@public
def check(
    source: object,
    *more: object,
    select: RuleNames = (),
    ignore: RuleNames = (),
    require: RuleNames = (),
    fail_on: Severity = "error",
    engine: str | Iterable[str] = (),
) -> Report:
    """Reports what is wrong with each artifact on its own."""
    selection = Selection.of(select, ignore, require, fail_on)
    return selection.apply(
        _judge_each((source, *more), engine_names(engine), lambda model: report_of(model, check_alone(model)))
    )


def report_of(model: Loaded, ledger: Ledger, pair: Pair | None = None) -> Report:
    return Report(
        pairs=(pair,) if pair else (),
        checked=(Checked(path=model.path, runtime=model.runtime),),
        findings=tuple(ledger.findings()),
        skipped=tuple(ledger.skipped),
    )


def _judge_each(sources: Sequence[object], engines: Collection[str], judge: Callable[[Loaded], Report]) -> Report:
    """One unreadable input does not stop the others. It is raised only if it is the only one."""
    reports = []
    for source in sources:
        try:
            reports.append(judge(open_model(source, engines)))
        except FileError as error:
            if len(sources) == 1:
                raise
            reports.append(Report(errors=(Failure(path=error.path, message=error.cause),)))
    return merged(reports)


def merged(reports: Sequence[Report]) -> Report:
    # A warning about the reference comes once for each candidate.
    findings = {(f.path, f.fingerprint, f.message): f for report in reports for f in report.findings}
    return Report(
        pairs=tuple(pair for report in reports for pair in report.pairs),
        checked=tuple(checked for report in reports for checked in report.checked),
        findings=tuple(findings.values()),
        skipped=tuple(skip for report in reports for skip in report.skipped),
        errors=tuple(error for report in reports for error in report.errors),
    )
