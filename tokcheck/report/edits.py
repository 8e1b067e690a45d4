"""The part of a text report that lists edits."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from tokcheck.model.display import count, escape, listing, quote
from tokcheck.model.report import FixReport
from tokcheck.report.style import Style


def edit_lines(report: FixReport, style: Style, is_plan: bool) -> Iterator[str]:
    for path, changes in groupby(report.edits, key=lambda change: change.path):
        yield style("bold", escape(f"{'would change' if is_plan else 'changed'} {path}"))
        for change in changes:
            reason = f"  [{change.rule}{'' if change.safe else ', unsafe'}]" if change.rule else ""
            old, new = style("candidate", _shown(change.old)), style("reference", _shown(change.new))
            yield f"  {escape(change.location)}: {old} -> {new}{style('dim', reason)}"
    if not report.edits:
        yield "nothing to change"
    yield from (escape(notice) for notice in report.notices)
    if report.written:
        yield escape(f"wrote {listing(report.written, 8)}")
    elif report.edits and is_plan:
        yield "nothing was written: add -o OUT or --in-place"
    yield from _what_is_left(report)


def _what_is_left(report: FixReport) -> Iterator[str]:
    left = [f for f in report.findings if f.fingerprint in report.unfixed and f.severity != "note"]
    guesses = [finding for finding in left if finding.fix == "unsafe"]
    beyond = [finding for finding in left if finding.fix is None and finding.severity == "error"]
    conflicting = [finding for finding in left if finding.fix == "safe"]
    advice = "convert again" if report.pairs else "name the source with --from, or convert again"
    for findings, text in (
        (guesses, "left for --unsafe"),
        (conflicting, "left because the edit depends on one that was not made"),
        (beyond, f"beyond what an edit can mend; {advice}"),
    ):
        if findings:
            yield f"{count(findings, 'finding')} {text}: {listing(dict.fromkeys(f.rule for f in findings), 8)}"


def _shown(value: Any) -> str:
    if value is None:
        return "absent"
    return quote(value, 120) if isinstance(value, str) else escape(json.dumps(value, ensure_ascii=False, default=str))
