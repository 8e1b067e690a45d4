"""The report as GitHub Actions annotations."""

from __future__ import annotations

from collections.abc import Iterable

from tokcheck.model.display import escape
from tokcheck.model.report import FixReport, Report
from tokcheck.report import summary
from tokcheck.report.cards import Card, plain_lines, shown_cards
from tokcheck.report.edits import edit_lines
from tokcheck.report.encodings import unread_in
from tokcheck.report.places import place_of
from tokcheck.report.style import Style, inert

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def render_github(report: Report, repository: str, verbose: bool = False, is_plan: bool = False) -> str:
    """A step shows only ten annotations of a level, so a shared finding is one, and so are all the skips."""
    lines = [_command("error", [line], title="tokcheck could not finish") for line in summary.error_lines(report)]
    lines += [
        _command("warning", [line], title="tokcheck checked no ids") for line in summary.not_encoded_lines(report)
    ]
    if skips := [*summary.skipped_files(report), *summary.skip_lines(report, verbose)]:
        lines.append(_command("notice", (f"skipped {line}" for line in skips), title="tokcheck skipped checks"))
    if unread := unread_in(report):
        lines.append(_command("warning", unread, title="tokcheck left out part of the corpus"))
    if isinstance(report, FixReport):
        lines.append(_command("notice", edit_lines(report, Style(), is_plan), title="tokcheck edits"))
    lines += [_annotation(card, report, repository) for card in shown_cards(report, verbose)]
    return "\n".join([*lines, f"{summary.status_word(report)}: {summary.tally(report, verbose)}", ""])


def _annotation(card: Card, report: Report, repository: str) -> str:
    finding = card.finding
    file, line = place_of(finding.path, finding.location, repository)
    # The log shows the message without its file.
    message, *details = plain_lines(finding, report)
    lines = [message, f"in: {card.files}", *details]
    return _command(_LEVELS[finding.severity], lines, file=file, line=str(line), title=f"tokcheck {finding.rule}")


def _command(level: str, lines: Iterable[str], **properties: str) -> str:
    named = ",".join(f"{name}={inert(escape(value)).translate(_IN_PROPERTY)}" for name, value in properties.items())
    message = inert("\n".join(map(escape, lines)))
    return f"::{level} {named}::{message.translate(_IN_MESSAGE)}"
