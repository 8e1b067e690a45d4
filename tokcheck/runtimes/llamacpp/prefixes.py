"""Finds the tokens that start at a place in a text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tokcheck.model.errors import UnsupportedError

# Every prefix is stored, so one huge token would cost the square of its length.
_MAX_PREFIX_BYTES = 1 << 28
_NO_TOKEN = -1


class PrefixTable:
    """A trie flattened into one dictionary."""

    def __init__(self, ids: Mapping[bytes, int]) -> None:
        if sum(len(piece) ** 2 for piece in ids) // 2 > _MAX_PREFIX_BYTES:
            raise UnsupportedError("the vocabulary's tokens are too long to index")
        self._nodes = {piece[:end]: _NO_TOKEN for piece in ids for end in range(1, len(piece))}
        self._nodes.update(ids)

    def matches(self, raw: bytes, start: int) -> Iterator[tuple[int, int]]:
        """The end and id of each token that starts at `start`, shortest first."""
        find = self._nodes.get
        for end in range(start + 1, len(raw) + 1):
            token_id = find(raw[start:end])
            if token_id is None:
                return
            if token_id != _NO_TOKEN:
                yield end, token_id

    def longest(self, raw: bytes, start: int) -> tuple[int, int] | None:
        return max(self.matches(raw, start), default=None)

    def reach(self, raw: bytes, start: int) -> int:
        """How far from `start` the text is the beginning of some token."""
        end = start
        while end < len(raw) and raw[start : end + 1] in self._nodes:
            end += 1
        return end
