"""The report for people."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tokcheck.model.display import escape, quote_exactly
from tokcheck.model.report import Finding, FixReport, Report
from tokcheck.report import summary, tokens
from tokcheck.report.edits import edit_lines
from tokcheck.report.encodings import corpus_lines
from tokcheck.report.style import Style

_BLAME = {"reference": "inherited from the reference", "runtime": "a limit of the runtime, not a fault of the file"}
_STATUS_STYLES = ("good", "error", "error")


def render_text(report: Report, style: Style, verbose: bool = False, is_plan: bool = False) -> str:
    shows_notes = verbose or report.fail_on == "note"
    references = {pair.reference for pair in report.pairs} - {pair.candidate for pair in report.pairs}
    lines = []
    for finding in report.findings:
        if shows_notes or finding.severity != "note":
            lines += [*finding_lines(finding, style, finding.path in references), ""]
    if isinstance(report, FixReport):
        lines += [*edit_lines(report, style, is_plan), ""]
    lines += _closing_lines(report, style, verbose)
    hint = " (-v lists the notes)" if not shows_notes and any(f.severity == "note" for f in report.findings) else ""
    status = style(_STATUS_STYLES[report.exit_status], summary.status_word(report))
    return "\n".join([*lines, f"{status}: {summary.tally(report)}{hint}", ""])


def finding_lines(finding: Finding, style: Style, is_about_reference: bool = False) -> Iterator[str]:
    def detail(label: str, text: str) -> str:
        return f"   {style('frame', '=')} {style('bold', label + ':')} {escape(text)}"

    yield f"{style(finding.severity, f'{finding.severity}[{finding.rule}]')}: {style('bold', escape(finding.message))}"
    place = ", ".join(filter(None, (finding.path, finding.location)))
    yield f"  {style('frame', '-->')} {escape(place)}"
    yield from (detail("note", note) for note in finding.evidence.get("notes", ()))
    if finding.blame in _BLAME and not is_about_reference:
        yield detail("note", _BLAME[finding.blame])
    if example := example_of(finding):
        yield detail("proof", quote_exactly(example["text"], 200))
        yield from (f"     {line}".rstrip() for line in _drawn(example, style))
    yield from (detail("causes", f"{item.message} [{item.rule}]") for item in finding.consequences)
    if finding.help or finding.fix:
        yield detail("help", f"{finding.help} ({finding.fix} fix)".strip() if finding.fix else finding.help)


def example_of(finding: Finding) -> Mapping[str, Any] | None:
    examples = (item.evidence.get("counterexample") for item in (finding, *finding.consequences))
    return next(filter(None, examples), None)


def _drawn(example: Mapping[str, Any], style: Style) -> list[str]:
    sides = ("reference", "candidate")
    return tokens.draw(sides, [example[side] for side in sides], style)


def _closing_lines(report: Report, style: Style, verbose: bool) -> Iterator[str]:
    for pair in report.pairs:
        yield escape(f"{pair.candidate} ({pair.runtimes[1]}) against {pair.reference} ({pair.runtimes[0]})")
        example = pair.counterexample
        detail = f"{quote_exactly(example['text'])} gets other ids" if example else summary.verdict_text(pair)
        yield f"  {style('bold', pair.verdict)}: {detail}"
        if example and not any(example_of(finding) == example for finding in report.findings):
            yield from (f"     {line}".rstrip() for line in _drawn(example, style))
        yield from (f"  {line}" for line in (corpus_lines(pair.corpus) if pair.corpus else ()))
    if not report.pairs:
        yield from (escape(f"{checked.path} ({checked.runtime})") for checked in report.checked)
    yield from (f"{style('warning', 'skipped')} {escape(line)}" for line in summary.skip_lines(report, verbose))
