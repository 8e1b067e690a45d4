"""The part of a report that lists edits."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from tokcheck.model.display import count, escape, listing, quote
from tokcheck.model.report import Change, FixReport
from tokcheck.report.cards import cards
from tokcheck.report.release import Release
from tokcheck.report.style import Style


class Edited(NamedTuple):
    location: str
    old: str
    new: str
    reason: str


def edit_lines(report: FixReport, style: Style, is_plan: bool) -> Iterator[str]:
    for heading, edits in edit_groups(report, is_plan):
        yield style("bold", escape(heading))
        for edit in edits:
            reason = style("dim", edit.reason and f"  [{edit.reason}]")
            yield f"  {edit.location}: {style('candidate', edit.old)} -> {style('reference', edit.new)}{reason}"
    yield from map(escape, edit_remarks(report, is_plan))


def edit_groups(report: FixReport, is_plan: bool) -> list[tuple[str, tuple[Edited, ...]]]:
    """A heading and its edits, which are escaped. Files that get the same edits share a heading."""
    groups: dict[tuple[Edited, ...], list[str]] = {}
    for path, changes in groupby(report.edits, key=lambda change: change.path):
        groups.setdefault(tuple(map(_edited, changes)), []).append(path)
    verb, release = "would change" if is_plan else _past_verb(report), Release(report)
    return [(f"{verb} {release.names(paths)}", edits) for edits, paths in groups.items()]


def _past_verb(report: FixReport) -> str:
    """What was written is read back, so an input that was not checked afterwards is untouched."""
    inputs = {change.path for change in report.edits}
    is_copy = report.written and inputs.isdisjoint(checked.path for checked in report.checked)
    return "changed a copy of" if is_copy else "changed"


def _edited(change: Change) -> Edited:
    reason = f"{change.rule}{'' if change.safe else ', unsafe'}" if change.rule else ""
    return Edited(escape(change.location), _shown(change.old), _shown(change.new), reason)


def edit_remarks(report: FixReport, is_plan: bool) -> Iterator[str]:
    """Not escaped."""
    if not report.edits and not report.notices:
        yield "nothing to change"
    yield from dict.fromkeys(report.notices)
    if report.written:
        yield f"wrote {listing(report.written, 8)}"
    elif report.edits and is_plan:
        yield "nothing was written: add -o OUT or --in-place"
    yield from _what_is_left(report)


def _what_is_left(report: FixReport) -> Iterator[str]:
    distinct = (card.finding for card in cards(report))
    left = [f for f in distinct if f.fingerprint in report.unfixed and f.severity != "note"]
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
