"""A tiktoken file or a tekken.json as the `tiktoken` library runs it."""

from __future__ import annotations

from dataclasses import replace

from tokcheck.knowledge.families import tiktoken_pattern_of
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.setting import Location, Role, Setting
from tokcheck.model.vocab import WHOLE_KINDS, Kind, Vocab
from tokcheck.runtimes.child.encoders import (
    BoundedEncoder,
    InstalledLibrary,
    InstalledTokenizer,
    Rewriting,
    SkippingSpecials,
    child_of,
)
from tokcheck.runtimes.runtime import Decoder, Encoder, Model, Pipeline
from tokcheck.runtimes.traits import Traits

_TEKKEN_ROLES: dict[Role, str] = {"bos": "<s>", "eos": "</s>", "unk": "<unk>", "pad": "<pad>"}


class _Tokenizer(InstalledTokenizer):
    def encoder(self) -> Encoder:
        plain, bos = encoder_for(self.model.artifact, self.model.vocab), self.model.id_of("bos")
        return plain if bos is None else Rewriting(plain, lambda ids, wrap: [bos, *ids] if wrap else ids)

    def decoder(self) -> Decoder:
        return SkippingSpecials(child_of(self.model.encoder), self.model.vocab)


class Tiktoken(InstalledLibrary):
    tokenizer = _Tokenizer
    library = "tiktoken"
    traits = Traits(leaves_specials_to_code=True, covers_every_byte=True)

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return artifact.format in (Format.TIKTOKEN, Format.TEKKEN)

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        vocab = artifact.vocab
        assert vocab is not None
        pattern = _pattern(artifact)
        model = Model(
            artifact,
            cls(),
            vocab,
            vocab.kinds,
            Pipeline("spm", splitter=pattern, ignore_merges=True, patterns=(pattern,) if pattern else ()),
            {"tokens": "ranks"},
            parses_specials=False,
        )
        return _as_tekken(model) if artifact.format is Format.TEKKEN else model


def _as_tekken(model: Model) -> Model:
    """Adds tekken.json's special tokens. BOS is added because mistral-common starts every prompt with it."""
    specials = {model.vocab.texts[token_id]: token_id for token_id in model.whole_ids}
    roles = {role: specials[text] for role, text in _TEKKEN_ROLES.items() if text in specials}
    return replace(
        model,
        keys={"tokens": "vocab", "splitter": "config.pattern"},
        ids={role: Setting(token_id, Location("special_tokens")) for role, token_id in roles.items()},
        add_bos=Setting("bos" in roles, Location("special_tokens"), "default"),
        add_eos=Setting(False, Location("special_tokens"), "default"),
        parses_specials=True,
    )


def _pattern(artifact: Artifact) -> str | None:
    """A tiktoken file leaves its pattern to the model's code, so we know it only for published tables."""
    if artifact.content:
        return str(artifact.content["pattern"])
    assert artifact.vocab is not None
    return tiktoken_pattern_of(artifact.vocab)


def encoder_for(artifact: Artifact, vocab: Vocab) -> Encoder:
    pattern = _pattern(artifact)
    if pattern is None:
        raise UnsupportedError("a tiktoken file does not hold its split pattern, and this table is not one we know")
    ranks = {vocab.surface(token_id): token_id for token_id in vocab.ids_of(Kind.NORMAL)}
    specials = {vocab.texts[token_id]: token_id for token_id in vocab.ids_of(*WHOLE_KINDS)}
    size = 32 * len(vocab.texts)
    return BoundedEncoder(
        "tiktoken", "tokcheck.runtimes.child.libraries:RealTiktoken", pattern, ranks, specials, size=size
    )
