"""The report as one page that needs no script and no other file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from html import escape as escape_markup
from importlib.resources import files
from typing import Any

from tokcheck.compare.catalog import rule_named
from tokcheck.model.display import count, escape
from tokcheck.model.report import FixReport, Report
from tokcheck.report import summary
from tokcheck.report.cards import LIMITS_VERDICT, SIDES, Card, Drawing, ReleaseTable, cards, drawing_of, is_shown
from tokcheck.report.encodings import columns, shown_piece
from tokcheck.report.running import layer_chart
from tokcheck.report.summary import edit_groups, edit_remarks
from tokcheck.report.versions import HEADER
from tokcheck.version import __version__

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
_RUN_TONES = {"doubtful": "warning", "broken": "error"}
_FITNESS_TONES = ("good", "error", "dim")
_VERDICT_TONES = {
    LIMITS_VERDICT: "good",
    "identical": "good",
    "equivalent": "good",
    "different": "error",
    "unknown": "warning",
}
# Brackets and colons are escaped too, so that a CI runner finds no command in a page that is printed to its log.
_ENTITIES = str.maketrans({"[": "&#91;", ":": "&#58;"})


def render_html(report: Report, verbose: bool = False, is_plan: bool = False) -> str:
    status, sheet = summary.status_word(report), files("tokcheck.report").joinpath("page.css").read_text("utf-8")
    lines = [_HEAD, f"<title>tokcheck: {status}</title>", f"<style>\n{sheet}</style>", "<main>"]
    lines.append(f'<h1>tokcheck: <span class="{summary.status_tone(report)}">{status}</span></h1>')
    lines.append(f'<p class="dim">{_text(summary.tally(report))}</p>')
    lines += _section("Ids not checked", _list(summary.not_encoded_lines(report)))
    lines += [*_section("Could not run", _list(summary.error_lines(report))), *_outcomes(report)]
    lines += _section("Findings", _findings(report, verbose))
    lines += _section("Edits", _edits(report, is_plan) if isinstance(report, FixReport) else ())
    lines += _section("Where it runs", _versions(report))
    skips = [*summary.skipped_files(report), *summary.skip_lines(report, verbose)]
    lines += _section("Skipped", [*_list(skips), *_every_skip(report, verbose)])
    lines += _section("Hidden", _list(summary.hidden_lines(report)))
    if (release := ReleaseTable(report)).is_several:
        lines += _section("Files", _table(release))
    steps = summary.next_steps(report)
    lines += _section("Next steps", (f"<p>{label.capitalize()}: <code>{_text(it)}</code></p>" for label, it in steps))
    return "\n".join([*lines, f'<footer class="dim">tokcheck {__version__}</footer>', "</main>", "</html>", ""])


def _text(text: str) -> str:
    return escape_markup(escape(text)).translate(_ENTITIES)


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", _text(text))


def _section(title: str, body: Iterable[str]) -> list[str]:
    lines = list(body)
    return [f"<h2>{title}</h2>", *lines] if lines else []


def _list(items: list[str]) -> list[str]:
    return ["<ul>", *(f"<li>{_prose(item)}</li>" for item in items), "</ul>"] if items else []


def _folded(title: str, body: Iterable[str]) -> list[str]:
    return [f"<details><summary>{title}</summary>", *body, "</details>"]


def _every_skip(report: Report, verbose: bool) -> list[str]:
    every = summary.skip_lines(report, verbose=True)
    return [] if every == summary.skip_lines(report, verbose) else _folded("Every skipped rule", _list(every))


def _outcomes(report: Report) -> Iterator[str]:
    for outcome in summary.outcomes(report):
        tone = _VERDICT_TONES.get(outcome.verdict, "dim")
        card_tone = _RUN_TONES.get(outcome.run.answer, tone) if outcome.run else tone
        yield f'<section class="card {card_tone}"><p>{_text(outcome.heading)}</p>'
        if outcome.verdict:
            yield f'<p><b class="{tone}">{outcome.verdict}</b>: {_prose(outcome.reason)}</p>'
        yield _drawn(drawing_of(outcome.example))
        if outcome.measurements:
            yield "<pre>" + "\n".join(map(_text, outcome.measurements)) + "</pre>"
        yield layer_chart(outcome.run) if outcome.run else ""
        yield "</section>"


def _findings(report: Report, verbose: bool) -> Iterator[str]:
    found = cards(report, verbose)
    notes = [card for card in found if not is_shown(card.finding, report, verbose)]
    yield from (line for card in found if card not in notes for line in _card(card))
    if notes:
        yield from _folded(count(notes, "note"), (line for card in notes for line in _card(card)))


def _card(card: Card) -> Iterator[str]:
    finding = card.finding
    yield f'<article class="card {finding.severity}">'
    yield f'<p><b class="{finding.severity}">{finding.severity}</b> <code>{finding.rule}</code></p>'
    yield f"<h3>{_prose(finding.message)}</h3>"
    yield f"<dl><dt>where</dt><dd>{_text(card.place)}</dd>"
    for label, text in card.details:
        yield f"<dt>{label}</dt><dd>{_prose(text)}{_drawn(card.drawing) if label == 'proof' else ''}</dd>"
    yield "</dl>"
    paragraphs = re.split(r"\n+(?=(?:Harm|Example|Fix): )|\n\n", rule_named(finding.rule).description)
    yield from _folded("About this rule", (f"<p>{_prose(' '.join(text.split()))}</p>" for text in paragraphs))
    yield "</article>"


def _drawn(drawing: Drawing) -> str:
    """Columns that wrap, each with the reference above the candidate."""
    if not drawing:
        return ""
    encodings = list(drawing.values())
    refusals = [" (fails on this text)" if encoding["ids"] is None else "" for encoding in encodings]
    labels = "".join(f"<div>{side}{refusal}</div>" for side, refusal in zip(drawing, refusals, strict=True))
    drawn = [f'<div class="column labels">{labels}</div>']
    for agrees, spans in columns(encodings):
        rows = (
            f'<div class="{side}">{_tokens(encoding, span)}</div>'
            for side, encoding, span in zip(SIDES, encodings, spans, strict=False)
        )
        drawn.append(f'<div class="column {"same" if agrees else "differs"}">{"".join(rows)}</div>')
    return f'<div class="tokens">{"".join(drawn)}</div>'


def _tokens(encoding: Mapping[str, Any], span: range) -> str:
    shown = ((_text(shown_piece(encoding["pieces"][place])), encoding["ids"][place]) for place in span)
    return "".join(f'<span class="token"><bdi>{piece}</bdi><small>{number}</small></span>' for piece, number in shown)


def _edits(report: FixReport, is_plan: bool) -> Iterator[str]:
    for heading, edits in edit_groups(report, is_plan):
        yield f"<h3>{_text(heading)}</h3><ul>"
        for edit in edits:
            change = f"<del>{_prose(edit.old)}</del> → <ins>{_prose(edit.new)}</ins>"
            yield f'<li>{_text(edit.location)}: {change} <span class="dim">{edit.reason}</span></li>'
        yield "</ul>"
    yield from (f"<p>{_prose(remark)}</p>" for remark in edit_remarks(report, is_plan))


def _versions(report: Report) -> Iterator[str]:
    for heading, rows in summary.version_tables(report):
        yield f"<p>{_text(heading)}</p>" if heading else ""
        yield "<table><thead><tr>" + "".join(f"<th>{name}</th>" for name in HEADER) + "</tr></thead><tbody>"
        for name, *spans in rows:
            cells = (f'<td class="{tone}">{_text(it)}</td>' for tone, it in zip(_FITNESS_TONES, spans, strict=True))
            yield f"<tr><td>{name}</td>{''.join(cells)}</tr>"
        yield "</tbody></table>"


def _table(release: ReleaseTable) -> Iterator[str]:
    yield f"<p>{_text(release.heading())}</p>"
    yield "<table><thead><tr>" + "".join(f"<th>{name}</th>" for name in release.header) + "</tr></thead><tbody>"
    for row in release.rows():
        cells = zip(release.header, row.cells, strict=True)
        yield f'<tr class="{row.tone}">' + "".join(f'<td class="{n}">{_text(cell)}</td>' for n, cell in cells) + "</tr>"
    yield "</tbody></table>"
