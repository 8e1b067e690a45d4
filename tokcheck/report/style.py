"""Colour and column widths for a terminal, and escaping for the logs of CI runners."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

_CODES = {
    "bold": "1",
    "dim": "2",
    "error": "1;31",
    "warning": "1;33",
    "note": "1;36",
    "good": "1;32",
    "frame": "1;34",
    "reference": "32",
    "candidate": "31",
}
# GitHub's runner obeys a line that starts with `::`, and `##[` anywhere; Azure's obeys `##vso[`.
_COMMAND_START = re.compile(r"^((?:[^\S\n]|\x1b\[[\d;]*m)*):(?=:)", re.MULTILINE)
COMMAND_BRACKET = re.compile(r"(?:(?<=##)|(?<=##vso))\[", re.IGNORECASE)


class Style(NamedTuple):
    colour: bool = False

    def __call__(self, name: str, text: str) -> str:
        """`text` must already be escaped."""
        return f"\x1b[{_CODES[name]}m{text}\x1b[0m" if self.colour and text else text


def ci_safe(text: str) -> str:
    """Escapes one character of anything that a CI runner would obey as a command, since a model may contain one."""
    return COMMAND_BRACKET.sub(r"\\x5b", _COMMAND_START.sub(r"\1\\x3a", text))


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = (character for character in text if unicodedata.category(character) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in visible)


def pad(text: str, columns: int) -> str:
    return text + " " * (columns - width(text))


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [[ci_safe(cell) for cell in row] for row in rows]
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(pad, row, widths)).rstrip() for row in rows]
