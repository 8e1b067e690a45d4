"""A tokenizer.model as the `sentencepiece` library loads it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.edit import SettingName
from tokcheck.model.setting import Location, Role, Setting
from tokcheck.model.vocab import SPECIAL_KINDS, Kind, Matching, Vocab
from tokcheck.readers.sentencepiece_model import new_proto
from tokcheck.runtimes.child.encoders import (
    BoundedEncoder,
    InstalledLibrary,
    InstalledTokenizer,
    SkippingSpecials,
    child_of,
)
from tokcheck.runtimes.runtime import Decoder, Encoder, Model, Pipeline

_ALGORITHMS = {1: "unigram", 2: "spm", 3: "word", 4: "char"}
_LOCATIONS: dict[SettingName, str] = {
    "tokens": "pieces",
    "algorithm": "trainer_spec.model_type",
    "normalizer": "normalizer_spec",
    "add_space_prefix": "normalizer_spec.add_dummy_prefix",
    "prefix_scheme": "normalizer_spec.add_dummy_prefix",
}
_SENTENCEPIECE_START = ["<unk>", "<s>", "</s>"]
_FAIRSEQ_ROLES: tuple[Role, ...] = ("bos", "pad", "eos", "unk")
_NAMED_ROLES: tuple[Role, ...] = ("bos", "eos", "pad")
_FAIRSEQ_START = ["<s>", "<pad>", "</s>", "<unk>"]


class _Tokenizer(InstalledTokenizer):
    def encoder(self) -> Encoder:
        return encoder_for(
            proto_of(self.model), self.model.vocab, self.model.vocab.ids_of(*SPECIAL_KINDS), prefix_after_special=True
        )

    def decoder(self) -> Decoder:
        return SkippingSpecials(child_of(self.model.encoder), self.model.vocab)


class SentencePiece(InstalledLibrary):
    tokenizer = _Tokenizer
    library = "sentencepiece"

    def lined_up(self, model: Model, other: Model) -> Model:
        return numbered_like(model, other)

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return artifact.format is Format.SENTENCEPIECE

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        proto, vocab = artifact.content, artifact.vocab
        assert vocab is not None
        spec = proto.normalizer_spec
        pipeline = Pipeline(
            _ALGORITHMS.get(proto.trainer_spec.model_type, "unknown"),
            normalizer={
                "charsmap": spec.precompiled_charsmap,
                "remove_extra_whitespaces": spec.remove_extra_whitespaces,
            },
            prefix_scheme="fragment" if spec.add_dummy_prefix else "never",
            rest=(
                spec.escape_whitespaces,
                proto.trainer_spec.byte_fallback,
                proto.trainer_spec.treat_whitespace_as_suffix,
            ),
        )
        return Model(
            artifact, cls(), vocab, vocab.kinds, pipeline, _LOCATIONS, _roles(proto, vocab), parses_specials=False
        )


def proto_of(model: Model) -> Any:
    """The file's contents, with the tokens numbered as the model numbers them."""
    proto = model.artifact.main.content
    return _in_fairseq_order(proto) if has_fairseq_offset(model) else proto


def encoder_for(proto: Any, vocab: Vocab, whole_ids: Iterable[int], prefix_after_special: bool) -> Encoder:
    flags = {token_id: vocab.matching.get(token_id, Matching()) for token_id in whole_ids if vocab.texts[token_id]}
    whole = {vocab.texts[token_id]: (token_id, flag.lstrip, flag.rstrip) for token_id, flag in flags.items()}
    factory = "tokcheck.runtimes.child.libraries:RealSentencePiece"
    content = proto.SerializeToString()
    size = len(content) + sum(map(len, whole))
    after_special = new_proto()
    if not prefix_after_special:
        after_special.normalizer_spec.add_dummy_prefix = False
    return BoundedEncoder("sentencepiece", factory, content, after_special.SerializeToString(), whole, size=2 * size)


def _roles(proto: Any, vocab: Vocab) -> dict[Role, Setting[int | None]]:
    """The ids of the special tokens. The library finds BOS, EOS and PAD by name, and only among control tokens."""
    roles: dict[Role, Setting[int | None]] = {}
    controls = {vocab.texts[token_id]: token_id for token_id in vocab.ids_of(Kind.CONTROL)}
    for role in _NAMED_ROLES:
        if (name := getattr(proto.trainer_spec, f"{role}_piece")) in controls:
            roles[role] = Setting(controls[name], Location(f"trainer_spec.{role}_piece"))
    if unknown := vocab.ids_of(Kind.UNKNOWN):
        roles["unk"] = Setting(unknown[0], Location("pieces"))
    return roles


def numbered_like(model: Model, other: Model) -> Model:
    """Shifts the model's ids, if only the other has fairseq's numbering."""
    return with_fairseq_offset(model) if needs_fairseq_offset(model, other.vocab) else model


def can_take_fairseq_offset(model: Model) -> bool:
    return model.artifact.main.format is Format.SENTENCEPIECE and model.vocab.texts[:3] == _SENTENCEPIECE_START


def needs_fairseq_offset(model: Model, other: Vocab) -> bool:
    """XLM-R and its kin number a SentencePiece model's tokens one higher, by design."""
    return can_take_fairseq_offset(model) and other.texts[:4] == _FAIRSEQ_START


def has_fairseq_offset(model: Model) -> bool:
    """Whether the model's ids are not those of its file."""
    stored = model.artifact.main.vocab
    is_moved = stored is not None and stored.texts[:3] == _SENTENCEPIECE_START
    return model.artifact.main.format is Format.SENTENCEPIECE and is_moved and model.vocab.texts[:4] == _FAIRSEQ_START


def with_fairseq_offset(model: Model) -> Model:
    old = model.vocab
    kinds = bytes([Kind.CONTROL] * 3 + [Kind.UNKNOWN]) + old.kinds[3:]
    scores = [0.0] * 4 + list((old.scores or [])[3:])
    vocab = Vocab([*_FAIRSEQ_START, *old.texts[3:]], kinds, old.spelling, scores)
    return replace(
        model,
        vocab=vocab,
        declared_kinds=kinds,
        ids={role: Setting(token_id, Location("pieces")) for token_id, role in enumerate(_FAIRSEQ_ROLES)},
    )


def _in_fairseq_order(proto: Any) -> Any:
    moved = new_proto()
    moved.CopyFrom(proto)
    moved.pieces.insert(0, proto.pieces[0])
    for piece, text in zip(moved.pieces, _FAIRSEQ_START, strict=False):
        piece.piece, piece.type = text, int(Kind.UNKNOWN if text == "<unk>" else Kind.CONTROL)
    return moved
