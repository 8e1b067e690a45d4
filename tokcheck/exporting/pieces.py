"""A vocabulary as the SentencePiece family holds it: pieces with scores, in which `▁` stands for a space."""

from __future__ import annotations

import re
from typing import NamedTuple

from tokcheck.exporting.description import Description
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Piece(NamedTuple):
    text: str
    kind: Kind
    score: float

    @property
    def is_text(self) -> bool:
        return not _NOT_TEXT.search(self.text)


def metaspace_pieces(tokenizer: Description) -> list[Piece]:
    vocab, kinds = tokenizer.vocab, list(Kind)
    scores = tokenizer.scores or [0.0] * len(vocab)
    pieces = []
    for token_id, (text, kind, score) in enumerate(zip(vocab.texts, vocab.kinds, scores, strict=True)):
        if kind == Kind.USER_DEFINED or (kind == Kind.NORMAL and vocab.spelling is not Spelling.METASPACE):
            text = vocab.meaning(token_id).replace(" ", "▁")
        pieces.append(Piece(text, kinds[kind], score))
    return pieces
