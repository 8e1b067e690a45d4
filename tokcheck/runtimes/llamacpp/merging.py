"""The merge loop that SentencePiece and BPE vocabularies share."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from heapq import heapify, heappop, heappush
from itertools import pairwise

from tokcheck.runtimes.llamacpp.characters import METASPACE

_CACHED_WORDS = 1 << 16
_LONGEST_CACHED_WORD = 64


def merge(symbols: Sequence[str], rank_of: Callable[[str], float | None], joint: str) -> list[str]:
    """Join neighbours until none can be: lowest `rank_of(left + joint + right)` first, leftmost on a tie."""
    # An empty symbol at the end is the neighbour of both ends, since index -1 wraps round to it.
    parts = [*symbols, ""]
    following, preceding = list(range(1, len(parts) + 1)), list(range(-1, len(parts)))
    ranks = map(rank_of, map(joint.join, pairwise(symbols)))
    heap = [(rank, left, parts[left], parts[left + 1]) for left, rank in enumerate(ranks) if rank is not None]
    heapify(heap)
    while heap:
        _, left, left_text, right_text = heappop(heap)
        right = following[left]
        if parts[left] != left_text or parts[right] != right_text:
            continue
        joined = parts[left] = left_text + right_text
        parts[right] = ""
        before, after = preceding[left], following[right]
        following[left], preceding[after] = after, left
        if parts[before] and (rank := rank_of(parts[before] + joint + joined)) is not None:
            heappush(heap, (rank, before, parts[before], joined))
        if parts[after] and (rank := rank_of(joined + joint + parts[after])) is not None:
            heappush(heap, (rank, left, joined, parts[after]))
    return list(filter(None, parts))


def chunker(rules: Iterable[str], joint: str) -> Callable[[str], list[str]]:
    """Return a function that cuts text before each metaspace that no rule can join to what precedes it.

    The chunks merge just as the whole would, and are short enough to cache.
    """
    joined = "\0".join(rules)
    joiners = {joined[match.start() - 1] for match in re.finditer(joint + METASPACE, joined)}
    return re.compile(f"(?<![{re.escape(''.join(joiners) + METASPACE)}])(?={METASPACE})").split


class WordCache(dict[str, Sequence[int]]):
    """The ids of each word, worked out on first use. Bounded, since whole corpora pass through it."""

    def __init__(self, encode_word: Callable[[str], Sequence[int]]) -> None:
        self._encode_word = encode_word

    def __missing__(self, word: str) -> Sequence[int]:
        ids = self._encode_word(word)
        if len(word) <= _LONGEST_CACHED_WORD:
            if len(self) >= _CACHED_WORDS:
                self.clear()
            self[word] = ids
        return ids

    def encode(self, words: Iterable[str]) -> list[int]:
        ids: list[int] = []
        for word in words:
            ids += self[word]
        return ids
