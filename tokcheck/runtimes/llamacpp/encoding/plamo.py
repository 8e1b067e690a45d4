"""PLaMo: a unigram model with integer scores, searched from the end of the text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from tokcheck.model.errors import UnsupportedError
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.llamacpp.vocab.characters import WHITESPACE, from_code_points, to_code_points
from tokcheck.runtimes.llamacpp.vocab.loader import LlamaVocab
from tokcheck.runtimes.llamacpp.vocab.token_table import plamo_byte_ids

_INVALID, _UNKNOWN = -20_000_000, -10_000_000
_LONGEST_TOKEN = 4096
_MARKER = re.compile(rf"(<\|plamo:[^|\x1c-\x1f{WHITESPACE}]{{0,64}}\|>)")
_RUN = re.compile(r"( {2,}|([^\n])\2{3,})")
_BOUNDARY = "\uee00"


class Plamo:
    def __init__(self, vocab: LlamaVocab) -> None:
        if re.search("[\udc80-\udcff]", "".join(vocab.texts)) or max(map(len, vocab.texts)) > _LONGEST_TOKEN:
            raise UnsupportedError("a PLaMo vocabulary with invalid UTF-8 or huge tokens is not modelled")
        self._index, self._is_version_3 = vocab.index, vocab.model == "plamo3"
        self._byte_ids = plamo_byte_ids(vocab.texts, vocab.declared_kinds)
        scores = vocab.scores or [0.0] * len(vocab.texts)
        tokens = {text: _scaled(scores[i]) for text, i in vocab.index.items() if vocab.declared_kinds[i] != Kind.BYTE}
        # Every suffix of a token is a state of the search.
        self._scores = {text[start:]: _INVALID for text in tokens for start in range(1, len(text))} | tokens

    def encode(self, raw: bytes) -> list[int]:
        text = to_code_points(raw)
        segments = _segments(text) if self._is_version_3 else [text.removeprefix("\ufeff")]
        return [token_id for segment in segments for token_id in self._encode_segment(segment)]

    def _encode_segment(self, text: str) -> Iterator[int]:
        pieces, start = self._best_pieces(text), 0
        while start < len(text):
            if piece := pieces[start]:
                yield self._index[piece]
            else:
                yield from map(self._byte_ids.__getitem__, from_code_points(text[start]))
            start += len(piece) or 1

    def _best_pieces(self, text: str) -> list[str]:
        """For each offset, the first token on the best way to the end; empty for a character encoded as bytes."""
        costs, pieces = [1 << 60] * len(text) + [0], [""] * len(text)
        rows = self._rows("")
        for start in reversed(range(len(text))):
            longer = (text[start] + piece for piece, _ in rows)
            rows = self._rows(next((state for state in longer if state in self._scores), ""))
            for piece, score in rows:
                if score > _INVALID and (cost := costs[start + (len(piece) or 1)] - score) < costs[start]:
                    costs[start], pieces[start] = cost, piece
        return pieces

    def _rows(self, state: str) -> list[tuple[str, int]]:
        """The state's known prefixes, longest first. The unknown score ends the list, even if a token has it."""
        rows = []
        for end in range(len(state), 0, -1):
            if (score := self._scores.get(state[:end])) is not None:
                rows.append((state[:end], score))
                if score == _UNKNOWN:
                    return rows
        return [*rows, ("", _UNKNOWN)]


def _scaled(score: float) -> int:
    scaled = abs(score) * 1e4 + 0.5
    return int(math.copysign(scaled, score)) if scaled < 1 << 31 else _INVALID


def _segments(text: str) -> list[str]:
    """PLaMo 3 encodes its markers, and runs of one character, apart from the text around them."""
    cut = (_RUN.sub(rf"{_BOUNDARY}\1{_BOUNDARY}", part) for part in _MARKER.split(text))
    return _BOUNDARY.join(cut).split(_BOUNDARY)
