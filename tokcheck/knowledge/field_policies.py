"""What each kind of document may differ in. compare/fields.py compares two documents under one of these policies."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from tokcheck.knowledge import configs
from tokcheck.knowledge.gguf_keys import DEPRECATED_ROLE_KEYS
from tokcheck.model import gguf


@dataclass(frozen=True)
class FieldPolicy:
    """A key that a policy does not name is compared as it is written."""

    # These have rules of their own, or change nothing. A nested key is named by its path, with dots.
    ignored: Collection[str] = frozenset()
    ignored_pattern: str | None = None
    # The keys that the program is known to read, each with the value that it has when it is absent.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    # A top-level key that is null is taken for absent.
    null_is_absent: bool = False

    def ignores(self, key: str) -> bool:
        return key in self.ignored or bool(self.ignored_pattern and re.fullmatch(self.ignored_pattern, key))

    def ignoring(self, *keys: str) -> FieldPolicy:
        return replace(self, ignored={*self.ignored, *keys})

    def reading(self, *keys: str) -> FieldPolicy:
        return replace(self, defaults={**self.defaults, **dict.fromkeys(keys)})


AS_WRITTEN = FieldPolicy()

# The tokenizer files. `trim_offsets` changes a token's offsets in the text, which no model sees.
TOKENIZER_JSON = FieldPolicy(
    ignored={"added_tokens", "decoder", "post_processor", "model.type", "model.vocab", "model.merges"},
    ignored_pattern=r"(.*\.)?trim_offsets",
)
GGUF_TOKENIZER = FieldPolicy(
    ignored={
        *(gguf.MODEL_KEY, gguf.PRE_KEY, gguf.TOKENS_KEY, gguf.TYPES_KEY, gguf.SCORES_KEY, gguf.MERGES_KEY),
        *gguf.ROLE_KEYS.values(),
        *DEPRECATED_ROLE_KEYS.values(),
        *(gguf.FLAG_KEYS[name] for name in ("add_bos", "add_eos", "add_space_prefix")),
    },
    ignored_pattern=rf"(?!tokenizer\.).*|{re.escape(gguf.TEMPLATE_KEY)}.*",
)
# sentencepiece needs the other fields only while it trains.
SENTENCEPIECE_FIELDS_IN_USE = {
    "trainer_spec": ("byte_fallback", "treat_whitespace_as_suffix", "unk_surface"),
    "normalizer_spec": ("precompiled_charsmap", "add_dummy_prefix", "remove_extra_whitespaces", "escape_whitespaces"),
    "denormalizer_spec": ("precompiled_charsmap",),
}

# The network. In a GGUF the tokenizer has its own rules, and the rest says how the file was named, quantized and split.
GGUF_NETWORK = FieldPolicy(
    ignored_pattern=r"(tokenizer|quantize|split|tokcheck)\..*|general\.(?!sampling\.|tensor_extra\.).*"
)
GGUF_PREFIXES_ALWAYS_READ = ("general.", "prism.", "adapter.")
# This one holds for config.json and for each config nested in it, so it is given the key without its path.
NETWORK_CONFIG = FieldPolicy(
    ignored_pattern="|".join(
        (
            # Who saved the file, and how the weights are stored.
            r"_.*|.*_version|name_or_path|(torch_)?dtype|quantization(_config)?|compression_config|unsloth_.*",
            # Training only.
            r".*(dropout|pdrop|layerdrop|drop_path|initializer|jitter|loss_coef|z_loss).*|init_std|gradient_checkpointing",
            r"pretraining_tp|problem_type|finetuning_task|label2id|summary_.*",
            # What is returned or cached, and how the same numbers are worked out.
            r"use_cache|cache_implementation|return_dict|output_(attentions|hidden_states|router_logits|past|scores)",
            r"torchscript|use_bfloat16|tf_legacy_loss|chunk_size_feed_forward|attn_implementation|use_flash_attn",
            # Token ids and the settings of generation are not the network's.
            r".*_token_(id|ids|index)|task_specific_params|tokenizer_class|prefix|(max|min)_length|do_sample|top_[kp]",
            r"early_stopping|num_beam.*|.*_penalty|temperature|typical_p|.*no_repeat_ngram_size|bad_words_ids",
            r"num_return_sequences|return_dict_in_generate|remove_invalid_values|.*suppress_tokens|forced_decoder_ids",
        )
    ),
    # transformers 4 writes these into nested configs, and version 5 leaves them out.
    defaults={
        "add_cross_attention": False,
        "is_decoder": False,
        "tie_encoder_decoder": False,
        "pruned_heads": {},
        "position_embedding_type": "absolute",
        "id2label": {"0": "LABEL_0", "1": "LABEL_1"},
    },
)
# These decide which code runs, or are read by code that all models share.
CONFIG_KEYS_ALWAYS_READ = {
    *("model_type", "architectures", "auto_map", "tie_word_embeddings", "id2label", "layer_types", "sliding_window"),
    *("attention_chunk_size", "num_hidden_layers"),
}

# A folder's other configs.
TOKENIZER_CONFIG = FieldPolicy(
    configs.TOKENIZER_KEYS_MODELLED | configs.TOKENIZER_KEYS_HARMLESS,
    defaults=configs.TOKENIZER_DEFAULTS,
    null_is_absent=True,
)
PROCESSOR_CONFIG = FieldPolicy(configs.PROCESSOR_KEYS_HARMLESS, null_is_absent=True)
SENTENCE_CONFIG = FieldPolicy(
    {*configs.SENTENCE_KEYS_HARMLESS, *configs.POOLING_FLAGS, "pooling_mode"},
    defaults=configs.SENTENCE_DEFAULTS,
    null_is_absent=True,
)


@cache
def generation_config() -> FieldPolicy:
    return FieldPolicy(
        {*configs.GENERATION_KEYS_HARMLESS, "eos_token_id"},
        defaults={**dict.fromkeys(configs.ID_LISTS), **configs.config_facts()["generation"]},
        null_is_absent=True,
    )
