"""The token tables of servers, which show a token's text at best, and never its type or its merges."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import cast

from tokcheck.knowledge.families import MARKER_SHAPE
from tokcheck.model.spelling import UNREACHABLE, Spelling, spell
from tokcheck.model.vocab import BYTE_TOKEN, WHOLE_KINDS, Kind, Vocab, first_ids

_ALL_BYTES = [bytes([value]) for value in range(256)]
BRACKETED = re.compile(rb"(?s)[<\[].{1,200}[>\]]")


class SeenTokens:
    """The tokens that have come up in a server's replies so far. `vocab` grows, and is blank at every other id."""

    def __init__(self, spelling: Spelling) -> None:
        self._texts: list[str] = []
        self._kinds = bytearray()
        self._index: dict[str, int] = {}
        self.vocab = Vocab(self._texts, cast(bytes, self._kinds), spelling)
        self.vocab.memo.share(first_ids, self._index)

    def lacking(self, ids: Iterable[int]) -> list[int]:
        return [i for i in dict.fromkeys(ids) if i >= len(self._texts) or not self._texts[i]]

    def add(self, token_id: int, text: str, is_special: bool = False) -> None:
        more = max(token_id + 1 - len(self._texts), 0)
        self._texts += [""] * more
        self._kinds += bytes([Kind.NORMAL]) * more
        if text and not self._texts[token_id]:
            self._texts[token_id] = text
            self._index.setdefault(text, token_id)
        if BYTE_TOKEN.fullmatch(text):
            self._kinds[token_id] = Kind.BYTE
        elif is_special or MARKER_SHAPE.fullmatch(text):
            self._kinds[token_id] = Kind.CONTROL


def vocab_of_pieces(pieces: Sequence[bytes], spelling: Spelling, whole: dict[int, Kind]) -> Vocab:
    """Spells the bytes that llama.cpp prints for each token as a file would store them."""
    texts = [spell(piece.decode("utf-8", "surrogateescape"), spelling) for piece in pieces]
    kinds = bytearray(Kind.NORMAL if piece else Kind.UNUSED for piece in pieces)
    for token_id, kind in whole.items():
        texts[token_id], kinds[token_id] = pieces[token_id].decode("utf-8", "surrogateescape"), kind
    # A byte token prints like the character's own token, and is known by standing in the run of all 256.
    starts = (i for i, piece in enumerate(pieces) if piece == b"\0" and list(pieces[i : i + 256]) == _ALL_BYTES)
    if spelling is Spelling.METASPACE and (start := next(starts, None)) is not None:
        texts[start : start + 256] = [f"<0x{value:02X}>" for value in range(256)]
        kinds[start : start + 256] = bytes([Kind.BYTE]) * 256
    return Vocab(texts, bytes(kinds), spelling)


def spelled_like(served: Vocab, other: Vocab) -> Vocab:
    """The served tokens in the other's spelling. One that prints as the other's does takes its text and its type."""
    texts, kinds = list(served.texts), bytearray(served.kinds)
    for i, text in enumerate(served.texts):
        if other.has(i) and (text == other.texts[i] or _prints_alike(served, other, i)):
            texts[i], kinds[i] = other.texts[i], other.kinds[i]
        elif kinds[i] == Kind.NORMAL:
            texts[i] = spell(served.meaning(i), other.spelling)
    return replace(other, texts=texts, kinds=bytes(kinds), scores=None, merges=None)


def _prints_alike(served: Vocab, other: Vocab, token_id: int) -> bool:
    piece, expected = served.surface(token_id), other.surface(token_id)
    if not piece:
        return other.kinds[token_id] == Kind.UNUSED or other.is_placeholder(token_id)
    if other.kinds[token_id] in WHOLE_KINDS:
        return piece in (expected, other.texts[token_id].encode("utf-8", "surrogateescape"))
    if other.spelling is Spelling.WORDPIECE and BRACKETED.fullmatch(piece.strip()):
        return piece.strip() == expected.strip()
    # llama.cpp prints a complaint for a token that its own spelling cannot produce.
    return piece == expected or other.meaning(token_id).startswith(UNREACHABLE)
