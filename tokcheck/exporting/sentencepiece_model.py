"""Writes SentencePiece's tokenizer.model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tokcheck.exporting.description import Description
from tokcheck.exporting.draft import Draft
from tokcheck.exporting.pieces import Piece, metaspace_pieces
from tokcheck.model.artifact import Format
from tokcheck.model.vocab import Kind
from tokcheck.readers.sentencepiece_model import new_proto

_UNIGRAM, _BPE = 1, 2


def drafts(tokenizer: Description) -> Iterator[Draft]:
    pieces = _loadable(metaspace_pieces(tokenizer), tokenizer.roles.get("unk"))
    proto = new_proto()
    if tokenizer.original.format is Format.SENTENCEPIECE:
        proto.CopyFrom(tokenizer.original.content)
        del proto.pieces[:]
    else:
        _describe_pipeline(proto, tokenizer)
    for piece in pieces:
        proto.pieces.add(piece=piece.text, score=piece.score, type=int(piece.kind))
    trainer = proto.trainer_spec
    trainer.vocab_size, trainer.byte_fallback = len(pieces), any(piece.kind == Kind.BYTE for piece in pieces)
    trainer.unk_id = next(i for i, piece in enumerate(pieces) if piece.kind == Kind.UNKNOWN)
    trainer.unk_piece = pieces[trainer.unk_id].text
    for role in ("bos", "eos", "pad"):
        token_id = tokenizer.roles.get(role)
        setattr(trainer, f"{role}_id", -1 if token_id is None else token_id)
        if token_id is not None:
            setattr(trainer, f"{role}_piece", pieces[token_id].text)
    yield Draft({"": proto.SerializeToString()})


def _describe_pipeline(proto: Any, tokenizer: Description) -> None:
    proto.trainer_spec.model_type = _BPE if tokenizer.algorithm in ("bpe", "spm") else _UNIGRAM
    spec, charsmap = proto.normalizer_spec, tokenizer.normalizer.get("charsmap") or b""
    spec.name, spec.precompiled_charsmap = "user_defined" if charsmap else "identity", charsmap
    spec.add_dummy_prefix = tokenizer.prefix_scheme != "never"
    spec.remove_extra_whitespaces = bool(tokenizer.normalizer.get("remove_extra_whitespaces"))


def _loadable(pieces: list[Piece], unknown: int | None) -> list[Piece]:
    """The library demands exactly one unknown token, valid UTF-8, and either all 256 byte tokens or none."""
    has_every_byte = sum(piece.kind == Kind.BYTE for piece in pieces) == 256
    loadable = []
    for token_id, piece in enumerate(pieces):
        if token_id == unknown:
            piece = piece._replace(kind=Kind.UNKNOWN)
        elif piece.kind == Kind.UNKNOWN:
            piece = piece._replace(kind=Kind.CONTROL)
        elif not piece.is_text or piece.kind == Kind.UNDEFINED or (piece.kind == Kind.BYTE and not has_every_byte):
            piece = Piece(f"[PAD{token_id}]", Kind.UNUSED, piece.score)
        loadable.append(piece)
    return loadable if unknown is not None else [*loadable, Piece("<unknown>", Kind.UNKNOWN, 0.0)]
