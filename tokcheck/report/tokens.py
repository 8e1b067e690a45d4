"""Draws encodings one above the other, with their token boundaries lined up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from tokcheck.model.display import escape, shorten
from tokcheck.report.style import Style, pad, width

Encoding = Mapping[str, Any]  # `ids` and `pieces`
Column = tuple[bool, list[range]]  # whether the sides agree, and each side's tokens
_LINE_WIDTH = 88
_LONGEST_DIFF = 4000
_TOKENS_A_COLUMN = 6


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
