"""The report as Markdown, for a model card or an issue."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from tokcheck.model.display import escape
from tokcheck.model.report import FixReport, Report
from tokcheck.report import summary
from tokcheck.report.cards import Card, Drawing, ReleaseTable, drawing_of, shown_cards
from tokcheck.report.encodings import draw
from tokcheck.report.style import Style, ci_safe
from tokcheck.report.summary import edit_groups, edit_remarks
from tokcheck.report.versions import HEADER
from tokcheck.version import __version__

_WORD = re.compile(r"(?:`[^`]*`|\S)+")
_QUOTED = re.compile(r"(\(?)`([^`]+)`([,.;:)]*)")
_PLAIN = re.compile(r"\(?-{0,2}[^\W_]+(?:(?:[-',/_+]|(?<=\d)\.(?=\d))[^\W_]+)*%?[,.;:)]*|-")
_WRAPPED = re.compile(r"(\(?)(.+?)([,.;:)]{0,3})")


def render_markdown(report: Report, verbose: bool = False, is_plan: bool = False) -> str:
    blocks = [f"## tokcheck: {summary.status_word(report)}", f"{summary.tally(report, verbose)}."]
    blocks += [f"**{prose(line)}**" for line in summary.not_encoded_lines(report)]
    blocks += [block for card in shown_cards(report, verbose) for block in _card(card)]
    if isinstance(report, FixReport):
        blocks += _edits(report, is_plan)
    release = ReleaseTable(report)
    skips = [*([] if release.is_several else summary.skipped_files(report)), *summary.skip_lines(report, verbose)]
    lines = [f"- **could not run:** {prose(line)}" for line in summary.error_lines(report)]
    lines += [f"- **skipped** {prose(line)}" for line in skips]
    lines += [f"- **hidden** {prose(line)}" for line in summary.hidden_lines(report) if verbose]
    blocks += ["### Result", *_outcomes(report), "\n".join(lines), *(_table(release) if release.is_several else ())]
    blocks += _versions(report)
    if steps := summary.next_steps(report):
        blocks += ["### Next steps", *(f"{label.capitalize()}: {_code(escape(command))}" for label, command in steps)]
    return ci_safe("\n\n".join([*filter(None, blocks), f"Checked with tokcheck {__version__}.\n"]))


def prose(text: str) -> str:
    """Puts all but plain words in backticks, since backslashes do not stop a site from linking a URL or a mention."""
    return " ".join(map(_word, _WORD.findall(escape(text))))


def _word(word: str) -> str:
    if _PLAIN.fullmatch(word) and "www." not in word.lower():
        return word
    parts = _QUOTED.fullmatch(word) or _WRAPPED.fullmatch(word)
    return f"{parts[1]}{_code(parts[2])}{parts[3]}" if parts else _code(word)


def _code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    # A renderer drops one space from each end, if both ends have one.
    margin = " " if "`" in text or (text[0] == text[-1] == " " and text.strip()) else ""
    return f"{fence}{margin}{text}{margin}{fence}"


def _fenced(lines: Iterable[str]) -> str:
    """No line starts with text from a model, so none can close the fence."""
    return "\n".join(["```text", *lines, "```"])


def _drawn(drawing: Drawing) -> str:
    return _fenced(draw(list(drawing), list(drawing.values()), Style())) if drawing else ""


def _card(card: Card) -> Iterator[str]:
    yield f"### {card.finding.severity}: `{card.finding.rule}`"
    details = [("what", card.finding.message), ("where", card.place), *card.details]
    details.sort(key=lambda detail: detail[0] == "proof")  # last, next to its drawing
    yield "\n".join(f"- **{label}:** {prose(text)}" for label, text in details)
    yield _drawn(card.drawing)


def _edits(report: FixReport, is_plan: bool) -> Iterator[str]:
    yield "### Edits"
    for heading, edits in edit_groups(report, is_plan):
        yield f"{prose(heading)}:"
        yield "\n".join(
            f"- {_code(edit.location or '?')}: {prose(edit.old)} → {prose(edit.new)}"
            + (edit.reason and f" ({edit.reason})")
            for edit in edits
        )
    yield from (f"**Note:** {prose(remark)}" for remark in edit_remarks(report, is_plan))


def _outcomes(report: Report) -> Iterator[str]:
    for outcome in summary.outcomes(report):
        yield f"**Checked:** {prose(outcome.heading)}"
        yield outcome.verdict and f"**{outcome.verdict}:** {prose(outcome.reason)}"
        yield _drawn(drawing_of(outcome.example))
        yield _fenced(outcome.measurements) if outcome.measurements else ""


def _versions(report: Report) -> Iterator[str]:
    """This part can be pasted into a model card."""
    tables = summary.version_tables(report)
    yield "### Where it runs" if tables else ""
    for heading, rows in tables:
        yield heading and f"{prose(heading)}:"
        yield "\n".join(map(_table_line, [HEADER, ["---"] * len(HEADER), *rows]))


def _table(release: ReleaseTable) -> Iterator[str]:
    yield f"{prose(release.heading())}:"
    lines = [_table_line(release.header), _table_line(["---"] * len(release.header))]
    for row in release.rows():
        cells = [_code(escape(row.cells[0])), *map(prose, row.cells[1:])]
        lines.append(_table_line([*cells[:-1], f"❌ {cells[-1]}"] if row.tone == "error" else cells))
    yield "\n".join(lines)


def _table_line(cells: Sequence[str]) -> str:
    # Renderers disagree on whether a bar after two backslashes ends a cell.
    return "| " + " | ".join(cell.replace("\\|", "\\\\x7c").replace("|", "\\|") for cell in cells) + " |"
