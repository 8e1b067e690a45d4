"""`guard`: the check inside a converter."""

from __future__ import annotations

from tokcheck.api import judging
from tokcheck.api.boundary import public
from tokcheck.api.selection import RuleNames
from tokcheck.model.errors import UsageError
from tokcheck.model.report import Report, Severity
from tokcheck.readers.live import is_gguf_writer


@public
def guard(
    writer: object,
    reference: object = None,
    *,
    select: RuleNames = (),
    ignore: RuleNames = (),
    require: RuleNames = (),
    fail_on: Severity = "error",
) -> Report:
    """Checks a `gguf.GGUFWriter` at once, so call it just before `write_header_to_file`.

    Raises `CheckError` unless the report is `ok`.
    """
    if not is_gguf_writer(writer):
        raise UsageError(f"guard needs a gguf.GGUFWriter, and got a {type(writer).__name__}")
    if reference is None:
        report = judging.check(writer, select=select, ignore=ignore, require=require, fail_on=fail_on)
    else:
        report = judging.compare(reference, writer, select=select, ignore=ignore, require=require, fail_on=fail_on)
    report.raise_for_errors()
    return report
