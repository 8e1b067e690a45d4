"""The keys of a GGUF that llama.cpp reads for its tokenizer, beside those in `model/gguf.py`, and their types."""

from __future__ import annotations

from tokcheck.model import gguf
from tokcheck.model.gguf import GgufType
from tokcheck.model.setting import Role

NAME_KEY = "general.name"
ARCHITECTURE_KEY = "general.architecture"
CHARSMAP_KEY = "tokenizer.ggml.precompiled_charsmap"
PREPEND_SCHEME_KEY = "tokenizer.ggml.metaspace.prepend_scheme"
SUPPRESS_KEY = "tokenizer.ggml.suppress_tokens"
TYPE_COUNT_KEY = "tokenizer.ggml.token_type_count"
SWITCH_KEYS = {
    **gguf.FLAG_KEYS,
    "clean_spaces": "tokenizer.ggml.clean_spaces",
    "remove_extra_whitespaces": "tokenizer.ggml.remove_extra_whitespaces",
    "dna_auto_tags": "tokenizer.ggml.dna_auto_tags",
    "nfc": "tokenizer.ggml.normalizer.nfc",
    "lowercase": "tokenizer.ggml.normalizer.lowercase",
    "strip_accents": "tokenizer.ggml.normalizer.strip_accents",
}
# llama.cpp reads these last, so they win over the keys that replaced them.
DEPRECATED_ROLE_KEYS: dict[Role, str] = {
    "fim_pre": "tokenizer.ggml.prefix_token_id",
    "fim_suf": "tokenizer.ggml.suffix_token_id",
    "fim_mid": "tokenizer.ggml.middle_token_id",
}

_ID_KEYS = (*gguf.ROLE_KEYS.values(), *DEPRECATED_ROLE_KEYS.values())
# The type that llama.cpp demands of each key, and for an array the type of its items.
EXPECTED_TYPES: dict[str, tuple[GgufType, GgufType | None]] = {
    **dict.fromkeys((gguf.MODEL_KEY, gguf.PRE_KEY, PREPEND_SCHEME_KEY), (GgufType.STRING, None)),
    **dict.fromkeys((gguf.TOKENS_KEY, gguf.MERGES_KEY), (GgufType.ARRAY, GgufType.STRING)),
    **dict.fromkeys((gguf.TYPES_KEY, SUPPRESS_KEY), (GgufType.ARRAY, GgufType.INT32)),
    gguf.SCORES_KEY: (GgufType.ARRAY, GgufType.FLOAT32),
    CHARSMAP_KEY: (GgufType.ARRAY, GgufType.UINT8),
    **dict.fromkeys((*_ID_KEYS, TYPE_COUNT_KEY), (GgufType.UINT32, None)),
    **dict.fromkeys(SWITCH_KEYS.values(), (GgufType.BOOL, None)),
}
# The keys that shape text before it is split, by their names in `Pipeline.normalizer`.
NORMALIZER_KEYS = {
    "charsmap": "tokenizer.ggml.precompiled_charsmap",
    "remove_extra_whitespaces": "tokenizer.ggml.remove_extra_whitespaces",
    "lowercase": "tokenizer.ggml.normalizer.lowercase",
    "strip_accents": "tokenizer.ggml.normalizer.strip_accents",
    "nfc": "tokenizer.ggml.normalizer.nfc",
}

# llama.cpp's numbers for the ways to pool, under sentence-transformers' names.
POOLINGS = {"mean": 1, "cls": 2, "lasttoken": 3, "rank": 4}
