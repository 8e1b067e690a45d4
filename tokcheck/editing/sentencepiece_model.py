"""Applies edits to a SentencePiece model."""

from __future__ import annotations

from typing import Any

from tokcheck.editing.normalizers import normalizer_settings
from tokcheck.model.artifact import Artifact
from tokcheck.model.edit import Edit, TableChange
from tokcheck.model.vocab import Kind
from tokcheck.readers.sentencepiece_model import from_proto, new_proto
from tokcheck.runtimes.runtime import Model

_MODEL_TYPES = {"unigram": 1, "spm": 2}


def edit_sentencepiece(model: Model, edit: Edit) -> Artifact | None:
    proto, setting, value = new_proto(), edit.setting, edit.value
    proto.CopyFrom(model.artifact.content)
    if setting == "tokens":
        _set_table(proto, model, value)
    elif setting == "kinds":
        for token_id, kind in value.items():
            _set_kind(proto.pieces[token_id], kind, model.vocab.texts[token_id] == proto.trainer_spec.unk_piece)
    elif setting == "scores":
        for piece, score in zip(proto.pieces, value, strict=False):
            piece.score = score
    elif setting == "add_space_prefix" or (setting == "prefix_scheme" and value in ("never", "fragment")):
        proto.normalizer_spec.add_dummy_prefix = value not in (False, "never")
    elif setting == "normalizer":
        settings = normalizer_settings(value)
        proto.normalizer_spec.precompiled_charsmap = settings.get("charsmap", b"")
        proto.normalizer_spec.remove_extra_whitespaces = settings.get("remove_extra_whitespaces", False)
    elif setting == "algorithm" and value in _MODEL_TYPES:
        proto.trainer_spec.model_type = _MODEL_TYPES[value]
    elif setting in ("bos", "eos", "pad") and model.vocab.has(value) and model.vocab.kinds[value] == Kind.CONTROL:
        setattr(proto.trainer_spec, f"{setting}_id", value)
        setattr(proto.trainer_spec, f"{setting}_piece", model.vocab.texts[value])
    elif setting == "key" and (path := edit.key.rpartition(":")[2].split("."))[0].endswith("_spec") and len(path) == 2:
        try:
            setattr(getattr(proto, path[0]), path[1], value)
        except (AttributeError, TypeError, ValueError):
            return None
    else:
        return None
    return from_proto(model.path, proto)


def _set_table(proto: Any, model: Model, change: TableChange) -> None:
    vocab = change.applied_to(model.vocab)
    del proto.pieces[len(vocab) :]
    for token_id in sorted({*change.rows, *range(len(proto.pieces), len(vocab))}):
        piece = proto.pieces[token_id] if token_id < len(proto.pieces) else proto.pieces.add()
        piece.piece = (vocab.texts[token_id] or f"[PAD{token_id}]").encode("utf-8", "replace").decode()
        piece.score = vocab.scores[token_id] if vocab.scores else 0.0
        _set_kind(piece, vocab.kind(token_id), piece.piece == proto.trainer_spec.unk_piece)


def _set_kind(piece: Any, kind: Kind, is_unknown_piece: bool) -> None:
    # The library needs exactly one UNKNOWN piece, which other formats call CONTROL.
    if is_unknown_piece:
        kind = Kind.UNKNOWN
    elif kind in (Kind.UNKNOWN, Kind.UNDEFINED):
        kind = Kind.CONTROL if kind == Kind.UNKNOWN else Kind.UNUSED
    if piece.type != kind:
        piece.type = int(kind)
