"""llama2.c's files as its `run.c` uses them. Much is fixed in that code, and no file can change it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from tokcheck.knowledge.llama2c import BOS, EOS, FIRST_BYTE, NEVER_MERGED, NORM_EPSILON, REVISION, ROPE_THETA
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.parts import excerpt
from tokcheck.model.setting import Location, Setting
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.readers.llama2c import Llama2cModel, StoredTokens
from tokcheck.runtimes.merging import merge
from tokcheck.runtimes.network.config import NO_SCALING, ModelConfig, Rope
from tokcheck.runtimes.network.tensors import StoredTensor, float_tensor, scaled_int8_tensor
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import (
    Decoder,
    Encoder,
    Ids,
    Model,
    NetworkFacet,
    Pipeline,
    Runtime,
    TokenizerFacet,
)
from tokcheck.runtimes.traits import Traits

RUNTIME = f"llama2.c {REVISION}"
FIXED = Location("fixed in run.c")
_NO_TOKENS = "a llama2.c model file holds no tokenizer; compare its tokenizer.bin too"
_BYTE_PIECE = re.compile(rb"<0x([0-9A-Fa-f]{1,2})")


class RunCEncoder:
    def __init__(self, table: StoredTokens, scores: Sequence[float]) -> None:
        self._texts = texts = [token.partition(b"\0")[0].decode("latin-1") for token in table.stored]
        self._ids = {text: token_id for token_id, text in enumerate(texts)}
        if len(self._ids) < len(texts):
            raise UnsupportedError("two tokens have the same bytes, so run.c's ids depend on the C library's sort")
        self._ranks = {text: -score for text, score in zip(texts, scores, strict=True) if score > NEVER_MERGED}

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        results = [self._encode(text.partition("\0")[0]) for text in texts]
        return [[BOS, *ids] if add_special and ids is not None else ids for ids in results]

    def _encode(self, text: str) -> Ids:
        if text and " " not in self._ids:
            return None
        symbols: list[str] = []
        for character in " " + text if text else "":
            raw = character.encode("utf-8", "surrogateescape")
            if (symbol := raw.decode("latin-1")) in self._ids:
                symbols.append(symbol)
            elif FIRST_BYTE + max(raw) < len(self._texts):
                symbols += [self._texts[FIRST_BYTE + byte] for byte in raw]
            else:
                return None
        return [self._ids[symbol] for symbol in merge(symbols, self._ranks.get, "")]


class RunCDecoder:
    def __init__(self, model: Model) -> None:
        self._stored: list[bytes] = model.artifact.content.stored

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        return [self._decode(ids, skip_special, streamed) for ids in sequences]

    def _decode(self, ids: Sequence[int], skip_special: bool, streamed: bool) -> str | Failed:
        """run.c starts every text with BOS, and drops a space after it. It streams no lone unprintable byte."""
        pieces = []
        for previous, token_id in zip([BOS, *ids], ids, strict=False):
            if not 0 <= token_id < len(self._stored):
                return Failed(f"there is no token {token_id}")
            piece = self._stored[token_id].partition(b"\0")[0]
            piece = piece.removeprefix(b" ") if previous == BOS else piece
            if byte := _BYTE_PIECE.match(piece):
                piece = bytes([int(byte[1], 16)]).rstrip(b"\0")
            is_unprintable = len(piece) == 1 and not (piece.isspace() or b" " <= piece <= b"~")
            if not (skip_special and token_id < FIRST_BYTE) and not (streamed and is_unprintable):
                pieces.append(piece)
        return b"".join(pieces).decode(errors="replace")


class _Network(NetworkFacet):
    def config(self) -> ModelConfig | None:
        return _config(self.model.artifact) if self.model.artifact.format is Format.LLAMA2C_MODEL else None

    def tensors(self) -> Iterable[StoredTensor]:
        return _tensors(self.model.artifact) if self.model.artifact.format is Format.LLAMA2C_MODEL else ()


class _Tokenizer(TokenizerFacet):
    def encoder(self) -> Encoder:
        self.model.require("ids")
        return RunCEncoder(self.model.artifact.content, self.model.vocab.scores or ())

    def decoder(self) -> Decoder:
        self.model.require("decoding")
        return RunCDecoder(self.model)


class Llama2c(Runtime):
    tokenizer = _Tokenizer
    network = _Network
    library = "llama2.c"
    traits = Traits(streams_only_whole_characters=True)

    @property
    def name(self) -> str:
        return RUNTIME

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return artifact.format in (Format.LLAMA2C_TOKENIZER, Format.LLAMA2C_MODEL)

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        if (vocab := artifact.vocab) is None:
            size = artifact.content.vocab_size
            vocab = Vocab([""] * size, bytes([Kind.UNUSED]) * size, Spelling.METASPACE)
            hidden = excerpt(_NO_TOKENS, ("architecture", "settings", "tensors"))
            return Model(artifact, cls(), vocab, vocab.kinds, Pipeline("none"), {"tokens": ""}, hidden=hidden)
        return Model(
            artifact,
            cls(),
            vocab,
            vocab.kinds,
            Pipeline("spm", prefix_scheme="fragment"),
            {"tokens": "tokens"},
            {"bos": Setting(BOS, FIXED), "eos": Setting(EOS, FIXED)},
            add_bos=Setting(True, FIXED),
            add_eos=Setting(False, FIXED),
            parses_specials=False,
        )


def _config(artifact: Artifact) -> ModelConfig:
    layout: Llama2cModel = artifact.content
    architecture = Setting("llama", FIXED, "default")
    head_size = Setting(layout.hidden // layout.heads, Location("header, n_heads"), "default")
    return ModelConfig(
        "llama2.c",
        architecture,
        architecture,
        layers=Setting(layout.layers, Location("header, n_layers")),
        hidden=Setting(layout.hidden, Location("header, dim")),
        feed_forward=Setting(layout.feed_forward, Location("header, hidden_dim")),
        heads=Setting(layout.heads, Location("header, n_heads")),
        kv_heads=Setting(layout.kv_heads, Location("header, n_kv_heads")),
        head_size=head_size,
        epsilon=Setting(NORM_EPSILON, FIXED, "default"),
        context=Setting(layout.context, Location("header, seq_len")),
        tied=Setting(layout.tied, Location("header, shared classifier")),
        is_built_in=True,
        rope=Rope(
            Setting(ROPE_THETA, FIXED, "default"), dimensions=head_size, scaling=Setting(NO_SCALING, FIXED, "default")
        ),
    )


def _tensors(artifact: Artifact) -> Iterator[StoredTensor]:
    blob = artifact.source
    assert isinstance(blob, Blob)
    for placed in artifact.content.tensors():
        if placed.name == "rope.weight":
            continue
        if placed.group_size:
            yield scaled_int8_tensor(placed.name, placed.shape, blob, placed.offset, placed.group_size)
        else:
            yield float_tensor(placed.name, placed.shape, blob, placed.offset)
