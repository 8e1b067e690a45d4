"""The merge loop that SentencePiece and BPE vocabularies share, and the table of a BPE's merges."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from heapq import heapify, heappop, heappush
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

from tokcheck.model.spelling import Spelling, before_nul

_MOST_CACHED_WORDS = 1 << 16
_LONGEST_CACHED_WORD = 64


def merge(symbols: Sequence[str], rank_of: Callable[[str], float | None], joint: str) -> list[str]:
    """Joins neighbouring symbols until no pair has a rank: the lowest rank first, and the leftmost on a tie.

    A pair's rank is `rank_of(left + joint + right)`. BPE lists its merges with a space as the joint. SentencePiece
    ranks the joined token itself, so its joint is empty.
    """
    # The symbols form a linked list. An empty one at the end is the neighbour of both ends, as index -1 wraps round.
    parts = [*symbols, ""]
    following, preceding = list(range(1, len(parts) + 1)), list(range(-1, len(parts)))
    ranks = map(rank_of, map(joint.join, pairwise(symbols)))
    heap = [(rank, left, parts[left], parts[left + 1]) for left, rank in enumerate(ranks) if rank is not None]
    heapify(heap)
    while heap:
        _, left, left_text, right_text = heappop(heap)
        right = following[left]
        if parts[left] != left_text or parts[right] != right_text:
            continue  # one of the two has been merged with another symbol since this pair was queued
        joined = parts[left] = left_text + right_text
        parts[right] = ""
        before, after = preceding[left], following[right]
        following[left], preceding[after] = after, left
        if parts[before] and (rank := rank_of(parts[before] + joint + joined)) is not None:
            heappush(heap, (rank, before, parts[before], joined))
        if parts[after] and (rank := rank_of(joined + joint + parts[after])) is not None:
            heappush(heap, (rank, left, joined, parts[after]))
    return list(filter(None, parts))


def merged_texts(merges: Iterable[str], joint: str = " ") -> Iterator[str]:
    """The text that each merge makes: `ab` for `a b`."""
    return (pair.replace(joint, "", 1) for pair in merges)


def merge_ranks(merges: Sequence[str]) -> dict[str, int]:
    """The position of each merge in the list. Of two equal merges, the first counts.

    An entry that is not two symbols does no harm, because it is never looked up.
    """
    if "\0" in "".join(merges):
        merges = [before_nul(pair) for pair in merges]
    # Filled from the end, so that an earlier merge overwrites a later copy of it.
    return dict(zip(reversed(merges), reversed(range(len(merges))), strict=True))


def surely_whole(ranks: Mapping[str, int]) -> Container[str]:
    """Texts that `merge` is certain to join into one symbol, found in one pass over the merges and without merging.

    A merge's text becomes one symbol if both its halves do, and no earlier merge joins characters from either side of
    the cut between them. A text that is left out may still become one, if a merge is listed before those of its halves.
    """
    # Each symbol is a tree: the rank of the merge that completes it, its text, and the trees of its two halves.
    trees: dict[str, tuple[int, str, Any, Any]] = {char: (-1, char, None, None) for char in set("".join(ranks))}
    for pair, rank in sorted(ranks.items(), key=itemgetter(1)):
        first, _, second = pair.partition(" ")
        if (text := first + second) in trees or not (left := trees.get(first)) or not (right := trees.get(second)):
            continue
        # Undo the merges on both sides of the cut, the latest first. The two symbols that then meet must not have
        # been joined before the undone merge took one of them away.
        before, after = left, right
        while before[0] >= 0 or after[0] >= 0:
            if before[0] > after[0]:
                undone, _, _, before = before
            else:
                undone, _, after, _ = after
            if ranks.get(f"{before[1]} {after[1]}", rank) <= undone:
                break
        else:
            trees[text] = rank, text, left, right
    return trees


class WordCache(dict[str, Sequence[int]]):
    """The ids of each word, worked out on first use. Its size is limited, since whole corpora pass through it."""

    def __init__(self, encode_word: Callable[[str], Sequence[int]]) -> None:
        self._encode_word = encode_word

    def __missing__(self, word: str) -> Sequence[int]:
        ids = self._encode_word(word)
        if len(word) <= _LONGEST_CACHED_WORD:
            if len(self) >= _MOST_CACHED_WORDS:
                self.clear()
            self[word] = ids
        return ids

    def encode(self, words: Iterable[str]) -> list[int]:
        ids: list[int] = []
        for word in words:
            ids += self[word]
        return ids


class WordSettings(NamedTuple):
    """All that a `pre` name decides about the ids of one word. Names that agree on this can share a `WordCache`."""

    spelling: Spelling
    ignore_merges: bool
    falls_back_to_unknown: bool


class MergeTable:
    """The merges of one file. The search for a `pre` name makes an encoder for each name, and all share this."""

    def __init__(self, merges: Sequence[str], index: Mapping[str, int]) -> None:
        self._merges, self._index = merges, index
        self.word_caches: dict[WordSettings, WordCache] = {}

    @cached_property
    def ranks(self) -> dict[str, int]:
        return merge_ranks(self._merges)

    @cached_property
    def made(self) -> set[int | None]:
        """The ids of the tokens that the merges make. None stands for a text that is no token."""
        return set(map(self._index.get, merged_texts(self._merges)))
