"""Puts a Go template together from plain text and actions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from tokcheck.model.sequences import shared_length

# Markers and words stay whole, so that a condition never opens in the middle of one.
_WORD = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]|\w+|.", re.DOTALL)
# Go would take such a brace for the start of an action, and a Modelfile three quotes for the end of the TEMPLATE.
# Ollama also drops the characters that cannot be printed, so any but plain ASCII is looked at.
_MAY_NEED_SPELLING = re.compile(r'\{(?=[{%]|\Z)|"(?="")|[^ -~\n\t]')
_BETWEEN_ACTIONS = re.compile(r"\}\}\{\{ (?=if |range |else|end |\$\w+ :?= )")


class Code(NamedTuple):
    """Go source that is complete in itself, such as a field or a whole `if`."""

    source: str


Pieces = tuple[str | Code, ...]


def action(source: str) -> Pieces:
    return (Code(f"{{{{ {source} }}}}"),)


def pieces_of(text: str, slots: Mapping[str, Pieces]) -> Pieces:
    """Cuts a text into words, and puts the code of each slot where its text stands."""
    pattern = "|".join(map(re.escape, sorted(slots, key=len, reverse=True))) or "(?!)"
    parts = re.split(f"({pattern})", text)
    return tuple(piece for part in parts for piece in (slots[part] if part in slots else _WORD.findall(part)))


def shared_start(first: Pieces, *others: Pieces) -> Pieces:
    return first[: min(shared_length(first, other) for other in others)]


def without_end(whole: Pieces, end: Pieces) -> Pieces | None:
    """None if it does not end that way."""
    cut = len(whole) - len(end)
    return whole[:cut] if cut >= 0 and whole[cut:] == end else None


def block(opening: str, body: Pieces, otherwise: Pieces = ()) -> Pieces:
    """`opening` is an `if` or a `range`."""
    if otherwise:
        body = (*body, *action("else"), *otherwise)
    return (Code(_joined((*action(opening), *body, *action("end")))),)


def either(condition: str, yes: Pieces, no: Pieces = ()) -> Pieces:
    """What the two start and end with is written once, outside the `if`."""
    if yes == no:
        return yes
    start = shared_start(yes, no)
    yes, no = yes[len(start) :], no[len(start) :]
    end = shared_start(yes[::-1], no[::-1])[::-1]
    yes, no = yes[: len(yes) - len(end)], no[: len(no) - len(end)]
    choice = block(f"if {condition}", yes, no) if yes else block(f"if not ({condition})", no)
    return (*start, *choice, *end)


def source_of(pieces: Pieces) -> str:
    """Breaks the line between two actions. The dash takes only that break away, so no prompt changes."""
    return _BETWEEN_ACTIONS.sub("}}\n{{- ", _joined(pieces))


def _joined(pieces: Pieces) -> str:
    parts = []
    for is_text, run in groupby(pieces, lambda piece: isinstance(piece, str)):
        source = "".join(piece if isinstance(piece, str) else piece.source for piece in run)
        parts.append(_MAY_NEED_SPELLING.sub(_spelled, source) if is_text else source)
    return "".join(parts)


def _spelled(found: re.Match[str]) -> str:
    character = found[0]
    if character.isprintable() and not character.isascii():
        return character
    code = ord(character)
    return '{{ "' + (f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}") + '" }}'
