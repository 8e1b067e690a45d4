"""Shows token ids: encodings lined up one above the other, `encode` and `decode`, and the results on a corpus."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import groupby
from operator import itemgetter
from typing import Any

from tokcheck.model.display import count, escape, shorten
from tokcheck.model.report import Report
from tokcheck.report.style import Style, ci_safe, pad, table, width

_LONGEST_LABEL = 24
_LONGEST_BAR = 30
_MOST_FILES = 5

Encoding = Mapping[str, Any]  # `ids` and `pieces`
Column = tuple[bool, list[range]]  # whether the sides agree, and each side's tokens
_LINE_WIDTH = 88
_LONGEST_DIFF = 4000
_TOKENS_A_COLUMN = 6


def render_encodings(results: Sequence[Mapping[str, Any]], style: Style) -> str:
    paths = [escape(result["path"]) for result in results]
    labels = [path if len(path) <= _LONGEST_LABEL else "..." + path[3 - _LONGEST_LABEL :] for path in paths]
    lines = [*draw(labels, results, style), ""]
    lines += table([(path, count(r["ids"], "token"), r["runtime"]) for path, r in zip(paths, results, strict=True)])
    if len(results) > 1:
        agree = all(result["ids"] == results[0]["ids"] for result in results)
        lines.append(style("good", "the ids are the same") if agree else style("error", "the ids differ"))
    for hint in dict.fromkeys(hint for result in results for hint in result["hints"]):
        where = [path for path, result in zip(paths, results, strict=True) if hint in result["hints"]]
        prefix = "" if len(where) == len(paths) else f"{', '.join(where)}: "
        lines.append(f"{style('warning', 'hint')}: {prefix}{escape(hint)}")
    return ci_safe("\n".join([*lines, ""]))


def render_decodings(results: Sequence[Mapping[str, Any]], style: Style) -> str:
    """The backticks show the spaces at the ends of a text."""
    rows = []
    for result in results:
        rows.append((escape(result["path"]), f"`{escape(result['text'])}`"))
        if result["streamed"] != result["text"]:
            rows.append(("  token by token", f"`{escape(result['streamed'])}`"))
    lines = list(table(rows))
    if len(results) > 1:
        agree = all(result["text"] == results[0]["text"] for result in results)
        lines.append(style("good", "the texts are the same") if agree else style("error", "the texts differ"))
    return ci_safe("\n".join([*lines, ""]))


def corpus_lines(measured: Mapping[str, Any]) -> list[str]:
    """The lines are escaped."""
    expected, found = measured["reference_tokens"], measured["candidate_tokens"]
    lines = [
        f"corpus: {_share(measured['documents_differing'], measured['documents'], 'document')} and "
        f"{_share(measured['tokens_differing'], expected, 'token')} differ",
        f"token count: {found:,} against {expected:,} ({(found - expected) / max(expected, 1):+.2%})",
        *_chat_lines(measured),
        *map(escape, unread_lines(measured)),
    ]
    rows = [
        (f"{item['count']:,} times", _pieces(item["reference"]), "->", _pieces(item["candidate"]))
        for item in measured["commonest"]
    ]
    return [*lines, *(f"  {line}" for line in table(rows))]


def _chat_lines(measured: Mapping[str, Any]) -> Iterator[str]:
    if rendered := measured.get("chats_rendered"):
        yield f"{count(rendered, 'conversation')} went through each side's own chat template"
    if plain := measured.get("chats_not_rendered"):
        yield f"{count(plain, 'conversation')} measured as plain text: one side has no template that renders them"


def data_lines(data: Mapping[str, Any], with_lengths: bool) -> list[str]:
    """What a training set holds. The lines are escaped."""
    shapes = ", ".join(
        f"{rows:,} as {shape}" if len(data["shapes"]) > 1 else shape for shape, rows in data["shapes"].items()
    )
    sizes = f"{count(data['tokens'], 'token')}, and {data['longest']:,} in the longest row"
    lines = [escape(f"{data['path']}: {count(data['rows'], 'row')} ({shapes}), {sizes}")]
    lines += [escape(f"{it['path']} was read as {it['read_as']}") for it in data["assumed"][:_MOST_FILES]]
    lines += [escape(f"{it['path']} was not read: {it['reason']}") for it in data["files_not_read"][:_MOST_FILES]]
    if more := sum(len(data[name][_MOST_FILES:]) for name in ("assumed", "files_not_read")):
        lines.append(f"the JSON report lists {count(more, 'more such file')}")
    most = max((bucket["rows"] for bucket in data["lengths"]), default=1)
    bars = [
        (
            f"up to {it['up_to']:,} tokens",
            "#" * -(-_LONGEST_BAR * it["rows"] // most),
            count(it["rows"], "row"),
            "cut" if it["is_cut"] else "",
        )
        for it in data["lengths"]
    ]
    return lines + [f"  {line}".rstrip() for line in table(bars) if with_lengths] if bars else lines


def unread_lines(measured: Mapping[str, Any]) -> list[str]:
    """Says which rows and files of the corpus were not measured. The lines are not escaped."""
    lines = []
    if total := measured.get("unread_rows"):
        first = measured["first_unread_rows"]
        lines.append(f"not measured: {count(total, 'row')} of the corpus that tokcheck does not understand")
        for (path, reason), rows in groupby(first, itemgetter("path", "reason")):
            numbers = [str(row["row"]) for row in rows]
            lines.append(f"  {path}, {'row' if len(numbers) == 1 else 'rows'} {', '.join(numbers)}: {reason}")
        if total > len(first):
            lines.append(f"  and {total - len(first):,} more")
    if total := measured.get("unread_files"):
        first = measured["first_unread_files"]
        rest = f" and {total - len(first):,} more" if total > len(first) else ""
        lines.append(f"not measured: {count(total, 'binary file')} in the corpus: {', '.join(first)}{rest}")
    return lines


def unread_in(report: Report) -> list[str]:
    """For the formats that do not show the measurement. Every pair was measured on the same corpus."""
    return next((unread_lines(pair.corpus) for pair in report.pairs if pair.corpus), [])


def _share(part: int, whole: int, noun: str) -> str:
    return f"{part:,} of {count(whole, noun)} ({part / max(whole, 1):.2%})"


def _pieces(encoding: Mapping[str, Any]) -> str:
    shown = "".join(f"│{shown_piece(piece)}" for piece in encoding["pieces"][:8]) + "│"
    ids = " ".join(map(str, encoding["ids"][:8]))
    return f"{shown}{'...' if len(encoding['ids']) > 8 else ''} ({ids})" if ids else "nothing"


def shown_piece(piece: str) -> str:
    return shorten(escape(piece.replace(" ", "▁")), 40)


def columns(encodings: Sequence[Encoding]) -> Iterator[Column]:
    """A column holds one token on which all agree, or a stretch in which they differ."""
    sides = [encoding["ids"] or [] for encoding in encodings]
    matches = [_matches(sides[0], side) for side in sides]
    cursors = [0] * len(sides)
    shared = [[match[i] for match in matches] for i in range(len(sides[0])) if all(i in match for match in matches)]
    for places in (*shared, None):
        ends = places or list(map(len, sides))
        spans = list(map(range, cursors, ends))
        for start in range(0, max(map(len, spans)), _TOKENS_A_COLUMN):
            yield False, [span[start : start + _TOKENS_A_COLUMN] for span in spans]
        if places:
            yield True, [range(place, place + 1) for place in places]
            cursors = [place + 1 for place in places]


def _matches(first: list[int], other: list[int]) -> dict[int, int]:
    if first == other:
        return {place: place for place in range(len(first))}
    blocks = SequenceMatcher(None, first, other, autojunk=len(first) > _LONGEST_DIFF).get_matching_blocks()
    return {block.a + step: block.b + step for block in blocks for step in range(block.size)}


def draw(labels: Sequence[str], encodings: Sequence[Encoding], style: Style) -> list[str]:
    """For each side a row of pieces and a row of ids, wrapped to the width of a terminal."""
    label_width = max(map(width, labels))
    lines: list[str] = []
    rows, used = [""] * (2 * len(labels)), 0

    def flush() -> None:
        for side, (label, encoding) in enumerate(zip(labels, encodings, strict=True)):
            pieces = "the runtime fails on this text" if encoding["ids"] is None else rows[2 * side] + "│"
            lines.append(f"{pad(label, label_width)}  {pieces}")
            if rows[2 * side + 1].strip():
                lines.append(f"{' ' * label_width}  {rows[2 * side + 1]}".rstrip())

    for agrees, spans in columns(encodings):
        cells = [row for encoding, span in zip(encodings, spans, strict=True) for row in _cells(encoding, span)]
        size = max(map(width, cells))
        if used and used + size > _LINE_WIDTH:
            flush()
            lines.append("")
            rows, used = [""] * len(rows), 0
        for place, cell in enumerate(cells):
            colour = "reference" if place < 2 else "candidate"
            rows[place] += pad(cell, size) if agrees else style(colour, cell) + " " * (size - width(cell))
        used += size
    flush()
    return lines


def _cells(encoding: Encoding, span: range) -> tuple[str, str]:
    pieces, ids = "", ""
    for place in span:
        piece, number = shown_piece(encoding["pieces"][place]), str(encoding["ids"][place])
        size = max(width(piece), len(number))
        pieces, ids = f"{pieces}│{pad(piece, size)}", f"{ids} {pad(number, size)}"
    return pieces, ids
