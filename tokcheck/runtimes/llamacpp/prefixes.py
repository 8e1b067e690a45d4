"""Finds the tokens that start at a place in a text."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping


class PrefixTable:
    """Does a trie's job with a sorted list, which is much quicker to build."""

    def __init__(self, ids: Mapping[bytes, int]) -> None:
        self._ids = ids
        self._sorted = sorted(ids)

    def matches(self, raw: bytes, start: int) -> Iterator[tuple[int, int]]:
        """The end and id of each token that starts at `start`, shortest first."""
        find = self._ids.get
        for end in range(start + 1, len(raw) + 1):
            piece = raw[start:end]
            if (token_id := find(piece)) is not None:
                yield end, token_id
            elif not self._begins_a_token(piece):
                return

    def longest(self, raw: bytes, start: int) -> tuple[int, int] | None:
        return max(self.matches(raw, start), default=None)

    def reach(self, raw: bytes, start: int) -> int:
        """How far from `start` the text is the beginning of some token."""
        end = start
        while end < len(raw) and self._begins_a_token(raw[start : end + 1]):
            end += 1
        return end

    def _begins_a_token(self, piece: bytes) -> bool:
        place = bisect_left(self._sorted, piece)
        return place < len(self._sorted) and self._sorted[place].startswith(piece)
