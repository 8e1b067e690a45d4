"""The report for a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tokcheck.model.display import escape
from tokcheck.model.report import ExportReport, FixReport, Report
from tokcheck.report import summary
from tokcheck.report.cards import Card, Drawing, ReleaseTable, drawing_of, shown_cards
from tokcheck.report.encodings import draw
from tokcheck.report.style import Style, ci_safe, table
from tokcheck.report.summary import edit_lines


def render_text(report: Report, style: Style, verbose: bool = False, is_plan: bool = False) -> str:
    lines = [line for card in shown_cards(report, verbose) for line in (*_card_lines(card, style), "")]
    if report.ok and lines.count("") == 1 and not isinstance(report, FixReport):
        lines.pop()  # a single warning needs no space around it
    if isinstance(report, FixReport):
        lines += [*edit_lines(report, style, is_plan), ""]
    lines += [style("warning", escape(line)) for line in summary.not_encoded_lines(report)]
    lines += _outcome_lines(report, style)
    release = ReleaseTable(report)
    notable = report if verbose else replace(report, skipped=tuple(it for it in report.skipped if not it.is_natural))
    skips = [*([] if release.is_several else summary.skipped_files(report)), *summary.skip_lines(notable, verbose)]
    lines += [f"{style('warning', 'skipped')} {escape(line)}" for line in skips]
    lines += [f"{style('dim', 'hidden')} {escape(line)}" for line in summary.hidden_lines(report) if verbose]
    if not verbose and (unshown := summary.unshown_line(report)):
        lines.append(style("dim", escape(unshown)))
    if release.is_several:
        lines += [*([""] if lines and lines[-1] else []), *_table_lines(release, style)]
    status = style(summary.status_tone(report), summary.status_word(report))
    tally = summary.tally(report) if verbose else summary.brief_tally(report)
    steps = [f"{style('dim', label)}: {escape(command)}" for label, command in summary.next_steps(report)]
    return ci_safe("\n".join([*lines, f"{status}: {tally}", *steps, ""]))


def render_export(report: ExportReport, style: Style) -> str:
    lines = [line for card in shown_cards(report, False) for line in (*_card_lines(card, style), "")]
    pair = report.pairs[0]
    if not report.written:
        return ci_safe("\n".join([*lines, f"{style('error', 'failed')}: nothing was written", ""]))
    lines += [f"{style('dim', 'notice')}: {escape(notice)}" for notice in report.notices]
    proof = f"{pair.runtimes[1]} gives the source's ids and text on all {pair.probes:,} probes"
    if report.target == "modelfile":
        proof = f"its TEMPLATE gives the source's prompt for all {pair.probes:,} conversations that were tried"
    elif report.target == "vectors":
        proof = f"{pair.probes:,} texts, with the ids and the decoded text that {pair.runtimes[0]} gives"
    outcome = escape(f"{pair.candidate}: {proof if report.exact else 'it is not exact'}")
    return ci_safe("\n".join([*lines, f"{style('good' if report.exact else 'warning', 'wrote')} {outcome}", ""]))


def _card_lines(card: Card, style: Style) -> Iterator[str]:
    finding = card.finding
    yield f"{style(finding.severity, f'{finding.severity}[{finding.rule}]')}: {style('bold', escape(finding.message))}"
    yield f"  {style('frame', '-->')} {escape(card.place)}"
    for label, text in card.details:
        yield f"   {style('frame', '=')} {style('bold', label + ':')} {escape(text)}"
        if label == "proof":
            yield from _drawn(card.drawing, style)


def _drawn(drawing: Drawing, style: Style) -> list[str]:
    lines = draw(list(drawing), list(drawing.values()), style) if drawing else []
    return [f"     {line}".rstrip() for line in lines]


def _outcome_lines(report: Report, style: Style) -> Iterator[str]:
    for outcome in summary.outcomes(report):
        yield escape(outcome.heading)
        if outcome.verdict:
            yield f"  {style('bold', outcome.verdict)}: {outcome.reason}"
        yield from _drawn(drawing_of(outcome.example), style)
        yield from (f"  {line}" for line in outcome.measurements)


def _table_lines(release: ReleaseTable, style: Style) -> Iterator[str]:
    rows = release.rows()
    header, *lines = table([release.header, *([escape(cell) for cell in row.cells] for row in rows)])
    yield escape(release.heading())
    yield f"  {style('bold', header)}"
    for row, line in zip(rows, lines, strict=True):
        yield f"  {line if row.tone == 'good' else style(row.tone, line)}"
