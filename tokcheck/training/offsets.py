"""Finds which tokens cover a part of a text. `tokenizers` 1.x and llama.cpp give no offsets of their own."""

from __future__ import annotations

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cache
from itertools import accumulate

from tokcheck.model.vocab import Vocab


class Offsets:
    def __init__(self, vocab: Vocab) -> None:
        self._surface = cache(vocab.surface)

    def covering(self, text: str, ids: Sequence[int], spans: Sequence[tuple[int, int]]) -> list[range] | None:
        """The positions of the tokens that overlap each span of characters. None if they do not spell the text."""
        surfaces = list(map(self._surface, ids))
        for spell in (str.encode, _composed):
            if (ends := _token_ends(spell(text), surfaces)) is not None:
                edges = ((len(spell(text[:start])), len(spell(text[:end]))) for start, end in spans if start < end)
                return [range(bisect_right(ends, start), bisect_left(ends, end) + 1) for start, end in edges]
        return None


def _composed(text: str) -> bytes:
    return unicodedata.normalize("NFC", text).encode()


def _token_ends(text: bytes, surfaces: list[bytes]) -> list[int] | None:
    if b"".join(surfaces) == text:
        return list(accumulate(map(len, surfaces)))
    # A tokenizer may put a space before a text, and strip the white space beside a special token.
    ends: list[int] = []
    end = 0
    for surface in surfaces:
        piece = surface if text.startswith(surface, end) else surface.removeprefix(b" ")
        start = text.find(piece, end)
        if start < 0 or text[end:start].strip():
            return None
        end = start + len(piece)
        ends.append(end)
    return ends
