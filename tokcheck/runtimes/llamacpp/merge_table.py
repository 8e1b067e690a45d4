"""The merges of one file: what each makes, and its rank."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, cached_property
from itertools import repeat
from operator import lt
from typing import cast

from tokcheck.runtimes.llamacpp.characters import before_nul
from tokcheck.runtimes.llamacpp.merging import WordCache, chunker

# Gives the rank of "left right". The first of two equal merges counts.
Ranker = Callable[[str], int | None]
# A search costs more than a lookup. By this many words the difference would have paid for hashing every merge.
_MOST_SEARCHED_WORDS = 4000
# No real token has this many merges, and each search would scan them all.
_LONG_RUN = 1000


def product_ids(merges: Sequence[str], index: Mapping[str, int], joint: str = " ") -> list[int | None]:
    """The id that each merge makes. None stands for a text that is no token."""
    return list(map(index.get, map(str.replace, merges, repeat(joint), repeat(""), repeat(1))))


class MergeTable:
    """What one file's encoders share, whatever `pre` each has."""

    def __init__(self, merges: Sequence[str], index: Mapping[str, int]) -> None:
        """`index` is the token table as llama.cpp loads it, so no text in it holds a NUL."""
        self._merges, self._index = merges, index
        self._words = 0
        self.caches: dict[Hashable, WordCache] = {}

    @cached_property
    def products(self) -> list[int | None]:
        return product_ids(self._merges, self._index)

    @cached_property
    def chunks(self) -> Callable[[str], list[str]]:
        return chunker(self._merges, " ")

    def ranker(self) -> Ranker:
        """For one word. The rules need `products` anyway, and for the few words of their probes that is enough."""
        self._words += 1
        return self._search if self._words <= _MOST_SEARCHED_WORDS and self._search else self._lookup

    @cached_property
    def _lookup(self) -> Ranker:
        return hashed_ranker(self._merges)

    @cached_property
    def _search(self) -> Ranker | None:
        """Published tables list their merges by the token made, so a pair can only be among those of its token."""
        merges, find = self._merges, self._index.get
        ids = cast("list[int]", self.products)
        if None in self.products or ids != sorted(ids) or not all(map(lt, marks := ids[::_LONG_RUN], marks[1:])):
            return None

        @cache
        def search(pair: str) -> int | None:
            if (made := find(pair.replace(" ", "", 1))) is None:
                return None
            start = bisect_left(ids, made)
            try:
                return merges.index(pair, start, bisect_right(ids, made, start))
            except ValueError:
                return None

        return search


def hashed_ranker(merges: Sequence[str]) -> Ranker:
    """A merge that is not two symbols is harmless: it is never looked up."""
    if "\0" in "".join(merges):
        merges = list(map(before_nul, merges))
    return dict(zip(reversed(merges), range(len(merges) - 1, -1, -1), strict=True)).get
