"""Facts about llama.cpp: its tokenizer models, the token names that it acts on, its tensor types and chat formats.

Its `pre` names are in llamacpp_pre.py. The conformance tests compare both modules with llama.cpp's source.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from tokcheck.knowledge import pins
from tokcheck.model.setting import Role
from tokcheck.model.spelling import Spelling

REVISION = pins.LLAMA_CPP_REVISION
OLD_BUILD = int(pins.OLD_LLAMA_BUILD)


@dataclass(frozen=True)
class TokenizerModel:
    """What a value of `tokenizer.ggml.model` selects."""

    algorithm: str
    spelling: Spelling = Spelling.PLAIN
    default_ids: Mapping[Role, int] = field(default_factory=dict)
    default_flags: frozenset[str] = frozenset()  # the switches that are on when their key is absent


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


# If no key gives a role its id, llama.cpp takes a token that has one of these texts.
ROLE_NAMES: dict[Role, tuple[str, ...]] = {
    "eot": (
        *("<|eot_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>", "<EOT>"),
        *("_<EOT>", "[EOT]", "<｜end▁of▁sentence｜>", "<end_of_utterance>"),
    ),
    "eom": ("<|eom_id|>",),
    "fim_pre": (
        *("<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>", "▁<PRE>"),
        *("<|code_prefix|>", "<|prefix|>", "<|plamo:fim_prefix|>"),
    ),
    "fim_suf": (
        *("<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>", "▁<SUF>"),
        *("<|code_suffix|>", "<|suffix|>", "<|plamo:fim_suffix|>"),
    ),
    "fim_mid": (
        *("<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>", "▁<MID>"),
        *("<|code_middle|>", "<|middle|>", "<|plamo:fim_middle|>"),
    ),
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>", "<|plamo:file_separator|>"),
}

# Generation stops at the tokens in these roles, and at any token that has one of these texts.
STOP_ROLES: tuple[Role, ...] = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
STOP_NAMES = (
    *ROLE_NAMES["eot"],
    *("<|eom_id|>", "<|eot|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "</s>", "[EOS]", "<eos>"),
    *("<turn|>", "<|tool_response>", "[e~[", "<|ifm|im_end|>"),
)
STOP_NAMES_BY_PRE = {"flint": ("<|user|>", "<|observation|>")}

# The markers of Harmony, gpt-oss's chat format, get the user-defined type so that they are always printed.
ALWAYS_PRINTED = ("<|channel|>", "<|message|>", "<|start|>", "<|constrain|>")
# This token does not stop generation in a vocabulary that has one name from each group: for a call, and for a reply.
HARMONY_MESSAGE_END = "<|end|>"
HARMONY_STOPS = (("<|call|>", "<|calls|>"), ("<|return|>", "<|flush|>"))
# `</s>` is ordinary text in a vocabulary that stops at one of these tokens, or that has the marker below.
PLAIN_S_STOPS = ("<|tool_response>", "<|plamo:eos|>")
PLAIN_S_MARKER = '<rfl:parameter name="'

# No key says which tokens swallow the white space beside them, so llama.cpp looks for these substrings in the `pre`
# name, the architecture and `general.name`. In Phi-3, all special tokens but `PHI3_UNSTRIPPED` swallow what follows.
MASK_LSTRIP_PRES = ("jina-v2-de", "jina-v2-es", "jina-v2-code", "mmbert")
MASK_LSTRIP_ARCHITECTURES = ("nomic-bert-moe", "jina-bert-v3")
PHI3_MODEL_NAMES = ("phi-3", "phi3")
STRIPPING_NAME = re.compile("|".join(PHI3_MODEL_NAMES), re.IGNORECASE)
MODERN_BERT_MODEL_NAME = "modern-bert"
PHI3_UNSTRIPPED = ("<unk>", "<s>", "<|endoftext|>")


# Elements and bytes in one block, by ggml type, as ggml itself reports them. The `gguf` package has such a table too,
# but it gives Q8_1 (type 9) 40 bytes, and importing it would load numpy.
# fmt: off
BLOCK_SIZES = {
    0: (1, 4), 1: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34), 9: (32, 36),
    10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210), 15: (256, 292), 16: (256, 66),
    17: (256, 74), 18: (256, 98), 19: (256, 50), 20: (32, 18), 21: (256, 110), 22: (256, 82), 23: (256, 136),
    24: (1, 1), 25: (1, 2), 26: (1, 4), 27: (1, 8), 28: (1, 8), 29: (256, 56), 30: (1, 2), 34: (256, 54),
    35: (256, 66), 39: (32, 17), 40: (64, 36), 41: (128, 18), 42: (64, 18), 43: (1, 1),
}
# fmt: on

# The chat formats that llama.cpp has in its code (src/llama-chat.cpp). A GGUF may name one in place of a template.
_BUILT_IN_NAMES = """
    bailing bailing-think bailing2 chatglm3 chatglm4 chatml command-r deepseek deepseek-ocr deepseek2 deepseek3
    exaone-moe exaone3 exaone4 falcon3 gemma gigachat glmedge gpt-oss granite granite-4.0 granite-4.1 grok-2
    hunyuan-dense hunyuan-moe hunyuan-vl kimi-k2 llama2 llama2-sys llama2-sys-bos llama2-sys-strip llama3 llama4 megrez
    minicpm mistral-v1 mistral-v3 mistral-v3-tekken mistral-v7 mistral-v7-tekken monarch openchat orion pangu-embedded
    phi3 phi4 rwkv-world seed_oss smolvlm solar-open vicuna vicuna-orca yandex zephyr
"""
BUILT_IN = frozenset(_BUILT_IN_NAMES.split())

# Tensors of a layer for which the `llama` architecture has no place.
FOREIGN_TO_LLAMA = ("post_attention_norm", "post_ffw_norm", "attn_q_norm", "attn_k_norm")


# The limits of `common_speculative_are_compatible`, which decides whether one model may draft for another.
DRAFT_MAX_SIZE_DIFFERENCE = 128
DRAFT_FIRST_CHECKED_ID = 5
