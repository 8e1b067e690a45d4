"""Splits text by llama.cpp's patterns.

Its regex engine knows only ASCII classes. So each pattern runs on a mask of the text, of the same length, in which
a character beyond ASCII is replaced by a stand-in for its class.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import cache

from tokcheck.runtimes.llamacpp.vocab.characters import WIDE_WHITESPACE, class_runs

_STAND_INS = {"N": "\xd1", "L": "\xd2", "P": "\xd3", "M": "\xd4", "S": "\xd5"}
_OTHER, _HAN_LETTER, _HAN_OTHER = "\xd0", "\xd6", "\xd7"
HAN_RANGES = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2EBEF),
    (0x2F800, 0x2FA1F),
)
# One pattern names these characters as well as classes, so the mask leaves them as they are.
_LONG_S, _JOINERS = "\u017f", "\u200c\u200d"
# What each `\p{...}` matches in the mask. H is `\p{Han}`.
_MEMBERS = {
    "N": "0-9" + _STAND_INS["N"],
    "L": "A-Za-z" + _STAND_INS["L"] + _HAN_LETTER + _LONG_S,
    "P": re.escape("!\"#%&'()*,-./:;?@[\\]_{}") + _STAND_INS["P"],
    "M": _STAND_INS["M"],
    "S": re.escape("$+<=>^`|~") + _STAND_INS["S"],
    "H": _HAN_LETTER + _HAN_OTHER,
}
_PROPERTY = re.compile(r"\\p\{(\w)\w*\}")
_SET_OR_PROPERTY = re.compile(rf"\[(?:\\.|[^\]\\])*\]|{_PROPERTY.pattern}")
_WHITESPACE_MASK = dict.fromkeys(map(ord, WIDE_WHITESPACE), "\v")


def split(text: str, patterns: Iterable[str]) -> list[str]:
    pieces = [text]
    for pattern in patterns:
        splitter = _splitter(pattern)
        pieces = [part for piece in pieces for part in splitter.parts(piece)]
    return pieces


class _Splitter:
    def __init__(self, pattern: str) -> None:
        self._uses_classes = _PROPERTY.search(pattern) is not None
        self._split = re.compile(f"({_SET_OR_PROPERTY.sub(_expand_classes, pattern)})", re.ASCII).split

    def parts(self, text: str) -> Iterator[str]:
        """The matches and the gaps between them."""
        if text.isascii():
            return filter(None, self._split(text))
        mask = text.translate(_class_mask() if self._uses_classes else _WHITESPACE_MASK)
        return _cut_like(text, filter(None, self._split(mask)))


_splitter = cache(_Splitter)


def _cut_like(text: str, parts: Iterable[str]) -> Iterator[str]:
    """Cuts the text into pieces of the same lengths as the parts of its mask."""
    start = 0
    for part in parts:
        end = start + len(part)
        yield text[start:end]
        start = end


def _expand_classes(match: re.Match[str]) -> str:
    """Replaces each `\\p{...}` by the characters of the mask that belong to it."""
    members = _PROPERTY.sub(lambda named: _MEMBERS[named[1]], match[0])
    return members if match[0].startswith("[") else f"[{members}]"


@cache
def _class_mask() -> str:
    """A table for `str.translate`: the stand-in of each code point."""
    table = bytearray().join(_STAND_INS.get(letter, _OTHER).encode("latin-1") * n for letter, n in class_runs())
    table[:0x80] = range(0x80)
    to_han = bytes.maketrans((_STAND_INS["L"] + _OTHER).encode("latin-1"), _MEMBERS["H"].encode("latin-1"))
    for first, last in HAN_RANGES:
        table[first : last + 1] = table[first : last + 1].translate(to_han)
    for char in WIDE_WHITESPACE:
        table[ord(char)] = ord("\v")
    mask = table.decode("latin-1")
    for char in _LONG_S + _JOINERS:
        mask = mask[: ord(char)] + char + mask[ord(char) + 1 :]
    return mask
