"""SentencePiece's `tokenizer.model`."""

from __future__ import annotations

import re
from typing import Any

from tokcheck.model import limits
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Vocab
from tokcheck.readers.sentencepiece_schema import new_proto
from tokcheck.readers.text import read_all


def is_sentencepiece(head: bytes) -> bool:
    """Protobuf has no magic number, but the file opens with a piece: its length, its text, then a score or type."""
    opening = re.match(rb"(?s)\n(.)\n(.)", head)
    if not opening:
        return False
    piece_size, text_size = opening[1][0], opening[2][0]
    return text_size < piece_size and head[4 + text_size : 5 + text_size] in (b"\x15", b"\x18", b"\n", b"")


def read_sentencepiece(blob: Blob) -> Artifact:
    from google.protobuf.message import DecodeError

    proto = new_proto()
    try:
        proto.ParseFromString(read_all(blob, limits.MAX_TABLE_BYTES))
    except DecodeError as error:
        raise ReadError(blob.name, "a truncated or damaged SentencePiece model") from error
    # The settings follow the pieces, so a cut between two pieces still parses.
    if not proto.HasField("trainer_spec") and not proto.HasField("normalizer_spec"):
        raise ReadError(blob.name, f"a truncated SentencePiece model: it ends after {len(proto.pieces):,} pieces")
    return from_proto(blob.name, proto, blob)


def from_proto(path: str, proto: Any, source: Blob | None = None) -> Artifact:
    limits.refuse_above(limits.MAX_TOKENS, len(proto.pieces), "tokens", path)
    texts, kinds, scores = [], bytearray(), []
    for piece in proto.pieces:  # in one pass, since each piece is wrapped anew on every visit
        texts.append(piece.piece)
        kinds.append(piece.type)
        scores.append(piece.score)
    if bytes in set(map(type, texts)):  # how protobuf hands over invalid UTF-8
        texts = [text.decode("utf-8", "surrogateescape") if isinstance(text, bytes) else text for text in texts]
    limits.refuse_long_tokens(texts, path)
    return Artifact(path, Format.SENTENCEPIECE, proto, Vocab(texts, bytes(kinds), Spelling.METASPACE, scores), source)
