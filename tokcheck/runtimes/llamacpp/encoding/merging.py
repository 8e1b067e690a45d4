"""The merge loop that SentencePiece and BPE vocabularies share."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from heapq import heapify, heappop, heappush
from itertools import accumulate, count, groupby, pairwise, repeat
from operator import add, indexOf, itemgetter

from tokcheck.runtimes.llamacpp.vocab.characters import METASPACE, before_nul

_CACHED_WORDS = 1 << 16
_LONGEST_CACHED_WORD = 64

# Gives the rank of "left right". The first of two equal merges counts.
Ranker = Callable[[str], int | None]
# A search costs more than a lookup. By this many words the difference would have paid for hashing every merge.
_MOST_SEARCHED_WORDS = 4000
_BLOCK = 16
_LONGEST_SCAN = 1000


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


def merged_texts(merges: Iterable[str], joint: str = " ") -> Iterator[str]:
    """The text that each merge makes."""
    return map(str.replace, merges, repeat(joint), repeat(""), repeat(1))


def hashed_ranker(merges: Sequence[str]) -> Ranker:
    """A merge that is not two symbols is harmless: it is never looked up."""
    if "\0" in "".join(merges):
        merges = list(map(before_nul, merges))
    return dict(zip(reversed(merges), range(len(merges) - 1, -1, -1), strict=True)).get


class MergeTable:
    """What one file's encoders share, whatever `pre` each has.

    Published tables list their merges in the order of the tokens made. One walk confirms that, and then a pair can be
    found near its token without hashing every merge.
    """

    def __init__(self, merges: Sequence[str], texts: Sequence[str], index: Mapping[str, int]) -> None:
        """The tokens are as llama.cpp loads them, so none holds a NUL."""
        self._merges, self._texts, self._index = merges, texts, index
        self._words = 0
        self.caches: dict[Hashable, WordCache] = {}

    @cached_property
    def made(self) -> set[int | None]:
        """The ids that the merges make. None stands for a text that is no token."""
        return set(self._made_in_order or map(self._index.get, merged_texts(self._merges)))

    @cached_property
    def chunks(self) -> Callable[[str], list[str]]:
        return chunker(self._merges, " ")

    def ranker(self) -> Ranker:
        """Ask once for each word."""
        self._words += 1
        return self._search if self._words <= _MOST_SEARCHED_WORDS and self._made_in_order else self._lookup

    @cached_property
    def _made_in_order(self) -> list[int] | None:
        if len(self._index) < len(self._texts):
            return None
        distinct = map(itemgetter(0), groupby(merged_texts(self._merges)))
        try:
            # Each search goes on from where the last one ended, and so counts the tokens passed over.
            passed = accumulate(map(indexOf, repeat(iter(self._texts)), distinct))
            return list(map(add, passed, count()))
        except ValueError:
            return None

    @cached_property
    def _lookup(self) -> Ranker:
        return hashed_ranker(self._merges)

    @cached_property
    def _search(self) -> Ranker:
        merges, index = self._merges, self._index
        block_starts = [index[text] for text in merged_texts(merges[::_BLOCK])]

        @cache
        def search(pair: str) -> int | None:
            if (made := index.get(pair.replace(" ", "", 1))) is None:
                return None
            start = _BLOCK * max(bisect_left(block_starts, made) - 1, 0)
            stop = _BLOCK * bisect_right(block_starts, made)
            if stop - start > _LONGEST_SCAN:
                return self._lookup(pair)
            try:
                return merges.index(pair, start, stop)
            except ValueError:
                return None

        return search
