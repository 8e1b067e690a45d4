"""Tells another split pattern from merges in another order, where both sides keep a text and cut it differently.

A pattern goes by kinds of characters, so it cuts at every place of one kind. A merge concerns particular characters.
"""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate, groupby
from typing import NamedTuple

from tokcheck.model.vocab import Vocab

_BY_THEMSELVES = " \t\r\n'"
_SMALL_LETTERS = ("Ll", "Ll+")
_SPACE_AND_LETTER = {(" ", kind) for kind in (*_SMALL_LETTERS, "Lu", "Lu+", "Lo+")}
_LONGEST_RUN = 8


class Spot(NamedTuple):
    """A kind of place in a text, by the kinds of the two characters on each side."""

    around: tuple[str, ...]
    digits_before: int


@cache
def _kind(character: str) -> str:
    if character in _BY_THEMSELVES:
        return character
    return unicodedata.category(character) + ("" if character.isascii() else "+")


def _spots(text: str) -> list[Spot]:
    """One for the place after each character."""
    kinds = ["", *map(_kind, text), "", ""]
    runs = (enumerate(run, 1) for _, run in groupby(text, str.isnumeric))
    digits = [min(place, _LONGEST_RUN) if character.isnumeric() else 0 for run in runs for place, character in run]
    return [Spot(tuple(kinds[at : at + 4]), digits[at]) for at in range(len(text))]


def joins(vocab: Vocab, text: str, ids: Sequence[int]) -> set[int]:
    """The places of the characters that share a token with the next one."""
    cuts = set(accumulate(len(vocab.surface(i)) for i in ids))
    ends = accumulate(len(character.encode("utf-8", "surrogateescape")) for character in text)
    return {at for at, end in enumerate(ends) if end not in cuts}


def is_another_pattern(vocab: Vocab, cases: Iterable[tuple[str, Sequence[int], Sequence[int]]]) -> bool:
    """Each case is the text that the tokens spell, and both sides' ids. Those that agree are evidence too."""
    joined: list[dict[Spot, set[str]]] = [defaultdict(set), defaultdict(set)]
    for text, *sides in cases:
        if sides[0] != sides[1] and text.isascii() and text.isalpha() and text.islower():
            return False  # no pattern cuts such a word
        spots = _spots(text)
        for pairs, ids in zip(joined, sides, strict=True):
            for at in joins(vocab, text, ids):
                pairs[spots[at]].add(text[at : at + 2])
    one_sided = [
        (spot, pairs) for one, other in (joined, joined[::-1]) for spot, pairs in one.items() if spot not in other
    ]
    return any(_shows_a_pattern(spot, pairs) for spot, pairs in one_sided)


def _shows_a_pattern(spot: Spot, pairs: set[str]) -> bool:
    """One side joins these `pairs` at such a spot, and the other never joins any."""
    before, left, right, _ = spot.around
    if left == right and left[0] == "L" and before != "'":
        return len(pairs) > 2 and left not in ("Ll", "Lu")
    return len(pairs) > 1 or (left, right) not in _SPACE_AND_LETTER
