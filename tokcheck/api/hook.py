"""`guard`: the check inside a converter."""

from __future__ import annotations

from tokcheck.api.boundary import public
from tokcheck.api.checker import Checker, failing_if_unchecked
from tokcheck.api.inputs import open_model
from tokcheck.api.selection import OptionalPath, RuleNames, Selection
from tokcheck.fix.live_writer import update_writer
from tokcheck.model.errors import UsageError
from tokcheck.model.report import FixReport, Report, Severity
from tokcheck.model.run import Run
from tokcheck.readers.live import is_gguf_writer


@public
def guard(
    writer: object,
    reference: object = None,
    *,
    fix: bool = False,
    select: RuleNames = (),
    ignore: RuleNames = (),
    require: RuleNames = (),
    fail_on: Severity | None = None,
    config: OptionalPath = None,
    baseline: OptionalPath = None,
) -> Report:
    """Checks a `gguf.GGUFWriter` at once, so call it just before `write_header_to_file`.

    With `fix`, the safe edits go into the writer's metadata first. Raises `CheckError` unless the report is `ok`.
    """
    if not is_gguf_writer(writer):
        raise UsageError(f"guard needs a gguf.GGUFWriter, and got a {type(writer).__name__}")
    checker = Checker(
        Selection.of(select, ignore, require, fail_on, config, baseline),
        run := Run(),
        None if reference is None else open_model(reference, run),
    )
    model = open_model(writer)
    report: Report
    if fix and (objection := checker.objection(model)):
        report = FixReport(**vars(objection))
    elif fix:
        plan = checker.plan(model, unsafe=False)
        update_writer(writer, model.artifact, plan.edited.artifact)
        report = FixReport(**vars(checker.report(open_model(writer) if plan.changes else model)), edits=plan.changes)
    else:
        report = checker.report(model)
    # A converter may also write a projector or an adapter, and must not be stopped for that.
    report = failing_if_unchecked(report, checker.selection.select) if report.checked else report
    report.raise_for_errors()
    return report
