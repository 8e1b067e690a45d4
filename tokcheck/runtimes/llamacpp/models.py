"""What each value of `tokenizer.ggml.model` brings with it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tokcheck.model.spelling import Spelling


@dataclass(frozen=True)
class TokenizerModel:
    algorithm: str
    spelling: Spelling = Spelling.PLAIN
    default_ids: Mapping[str, int] = field(default_factory=dict)
    default_flags: frozenset[str] = frozenset()  # those that are on when their key is absent


_BPE = TokenizerModel("bpe", Spelling.BYTE_LEVEL, {"bos": 11, "eos": 11})
_PLAMO = TokenizerModel("plamo", Spelling.PLAIN, {"bos": 1, "eos": 2, "unk": 0, "pad": 3})

UNKNOWN_MODEL = TokenizerModel("unknown")
MODELS = {
    "llama": TokenizerModel(
        "spm", Spelling.METASPACE, {"bos": 1, "eos": 2, "unk": 0}, frozenset({"add_bos", "add_space_prefix"})
    ),
    "gpt2": _BPE,
    "hybriddna": _BPE,
    "whitespace": _BPE,
    "gemma4": TokenizerModel("bpe", Spelling.METASPACE),
    "bert": TokenizerModel(
        "wpm",
        Spelling.METASPACE,
        {"bos": 101, "unk": 100, "sep": 102, "pad": 0, "mask": 103},
        frozenset({"add_bos", "add_sep", "clean_spaces"}),
    ),
    "t5": TokenizerModel("ugm", Spelling.METASPACE, {"eos": 1, "unk": 2, "pad": 0}, frozenset({"add_eos"})),
    "rwkv": TokenizerModel("rwkv"),
    "plamo2": _PLAMO,
    "plamo3": _PLAMO,
    "test": TokenizerModel("test"),
    "none": TokenizerModel("none"),
    "no_vocab": TokenizerModel("none"),
}
