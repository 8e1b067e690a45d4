"""Cuts special tokens out of a text. Where two overlap, llama.cpp takes the longer one, and not the leftmost."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from tokcheck.model.errors import UnsupportedError
from tokcheck.model.vocab import WHOLE_KINDS, Kind, ids_of_kind
from tokcheck.runtimes.llamacpp.encoding.dna import visible_text
from tokcheck.runtimes.llamacpp.encoding.introsort import sorted_positions
from tokcheck.runtimes.llamacpp.vocab.characters import ASCII_WHITESPACE, stored_bytes
from tokcheck.runtimes.llamacpp.vocab.loader import LlamaVocab

_SPACES = frozenset(ASCII_WHITESPACE.encode())


class Partitioner:
    def __init__(self, vocab: LlamaVocab, parse_special: bool) -> None:
        self._vocab = vocab
        self._texts = {i: stored_bytes(visible_text(vocab, i)) for i in ids_of_kind(vocab.kinds, *WHOLE_KINDS)}
        self._ids: dict[bytes, list[int]] = defaultdict(list)
        # The lengths of the tokens that start with each pair of bytes, so that one scan of a text finds them all.
        self._lengths: dict[bytes, set[int]] = defaultdict(set)
        for token_id, text in self._texts.items():
            if parse_special or vocab.kinds[token_id] == Kind.USER_DEFINED:
                self._ids[text].append(token_id)
                self._lengths[text[:2]].add(len(text))
        self._scanners = [_scanner(heads) for size in (1, 2) if (heads := [h for h in self._lengths if len(h) == size])]

    def fragments(self, raw: bytes) -> list[bytes | int]:
        """The ids of the special tokens, and the text between them."""
        self._refuse_build_dependent(raw)
        if not (starts := self._occurrences(raw)):
            return [raw] if raw else []
        fragments: list[bytes | int] = []
        done = 0
        for start, end, token_id in sorted(self._cuts(raw, starts)):
            fragments += [raw[done:start], token_id] if start > done else [token_id]
            done = end
        return [*fragments, raw[done:]] if done < len(raw) else fragments

    def _refuse_build_dependent(self, raw: bytes) -> None:
        for token_id in self._vocab.build_dependent:
            text = self._vocab.texts[token_id]
            if text.encode() in raw:
                raise UnsupportedError(f"whether llama.cpp takes {text} for a control token depends on its build")

    def _cuts(self, raw: bytes, starts: dict[int, list[int]]) -> Iterator[tuple[int, int, int]]:
        """The start, end and id of each occurrence that does not overlap one that was cut out before it."""
        taken = bytearray(len(raw))
        for token_id in self._in_order(starts):
            length = len(self._texts[token_id])
            for start in starts[token_id]:
                if taken.find(1, start, start + length) < 0:
                    start, end = self._with_spaces(token_id, raw, taken, start, start + length)
                    taken[start:end] = b"\1" * (end - start)
                    yield start, end, token_id

    def _occurrences(self, raw: bytes) -> dict[int, list[int]]:
        """Where each special token starts in the text, by its id."""
        starts = defaultdict(list)
        for scanner in self._scanners:
            for head in scanner.finditer(raw):
                start = head.start()
                for length in self._lengths.get(head[1], ()):
                    if start + length <= len(raw):
                        for token_id in self._ids.get(raw[start : start + length], ()):
                            starts[token_id].append(start)
        return starts

    def _in_order(self, ids: Iterable[int]) -> list[int]:
        """Longest first. Only where lengths tie does it matter how llama.cpp's sort orders the whole table."""
        lengths = {token_id: len(self._texts[token_id]) for token_id in ids}
        if len(set(lengths.values())) == len(lengths):
            return sorted(lengths, key=lengths.__getitem__, reverse=True)
        return sorted(lengths, key=self._sort_order.__getitem__)

    @cached_property
    def _sort_order(self) -> dict[int, int]:
        ids = list(self._texts)
        order = sorted_positions([-len(text) for text in self._texts.values()])
        return {ids[position]: place for place, position in enumerate(order)}

    def _with_spaces(self, token_id: int, raw: bytes, taken: bytearray, start: int, end: int) -> tuple[int, int]:
        """Widens a token's span over the white space that it swallows."""
        if token_id in self._vocab.lstrip:
            while start > 0 and raw[start - 1] in _SPACES and not taken[start - 1]:
                start -= 1
        if token_id in self._vocab.rstrip:
            while end < len(raw) and raw[end] in _SPACES and not taken[end]:
                end += 1
        return start, end


def _scanner(heads: list[bytes]) -> re.Pattern[bytes]:
    """Finds each place where one of `heads` may start, and some where none does. All `heads` have one length."""
    columns = b"".join(b"[%s]" % re.escape(bytes(set(column))) for column in zip(*heads, strict=True))
    return re.compile(b"(?=(%s))" % columns)
