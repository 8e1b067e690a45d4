"""What the keys of a folder's side files mean to transformers 4.57 and 5.27, and to sentence-transformers."""

import json
from functools import cache
from pathlib import Path
from typing import Any


@cache
def config_facts() -> dict[str, Any]:
    """Defaults, and model types by trait. scripts/generate_config_facts.py writes the file."""
    facts: dict[str, Any] = json.loads(Path(__file__).with_name("config_facts.json").read_bytes())
    return facts


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# transformers takes a `model_max_length` above this for no limit.
NO_LIMIT = 10**20
GENERIC_CLASSES = _words("PreTrainedTokenizer TokenizersBackend")

# Keys of tokenizer_config.json that the rules on tokens, pipelines, decoding and templates compare.
TOKENIZER_KEYS_MODELLED = _words("""
    tokenizer_class added_tokens_decoder chat_template add_bos_token add_eos_token clean_up_tokenization_spaces legacy
    add_prefix_space do_lower_case strip_accents tokenize_chinese_chars extra_ids split_special_tokens
""")
# Notes of where a tokenizer was loaded from, and copies of tokenizer.json's settings, which are never read back.
TOKENIZER_KEYS_HARMLESS = _words("""
    name_or_path _name_or_path _commit_hash backend is_local local_files_only special_tokens_map_file tokenizer_file
    vocab_file merges_file full_tokenizer_file use_fast transformers_version trust_remote_code revision cache_dir
    vocab_size max_length stride truncation_strategy pad_to_multiple_of pad_token_type_id use_default_system_prompt
""")
# Other keys that are read, with their defaults. `padding_side` and `model_input_names` have theirs from the class.
TOKENIZER_DEFAULTS: dict[str, Any] = {
    "fix_mistral_regex": False,
    "from_slow": False,
    "do_basic_tokenize": True,
    "trim_offsets": True,
    "errors": "replace",
    "predict_timestamps": False,
    "sp_model_kwargs": {},
    **dict.fromkeys(_words("model_max_length never_split auto_map processor_class response_schema response_template")),
    **dict.fromkeys(_words("src_lang tgt_lang source_lang target_lang language task chat_control_tokens")),
}
# A key may not have the name of a method. These are the names that get saved by mistake.
TOKENIZER_METHODS = _words("add_special_tokens add_tokens encode decode tokenize pad batch_decode apply_chat_template")

# These change only speed, memory or bookkeeping.
GENERATION_KEYS_HARMLESS = _words("""
    transformers_version _from_model_config _commit_hash use_cache cache_implementation cache_config max_cache_len
    compile_config disable_compile low_memory prefill_chunk_size return_legacy_cache continuous_batching_config
    num_assistant_tokens num_assistant_tokens_schedule assistant_confidence_threshold assistant_lookbehind
    target_lookbehind output_attentions output_hidden_states output_scores output_logits
""")
SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")
BEAM_KEYS = ("early_stopping", "length_penalty")
OUTPUT_KEYS = ("output_attentions", "output_hidden_states", "output_scores", "output_logits")
# Lists of ids whose names do not end in `_token_id`.
ID_LISTS = _words("""
    suppress_tokens begin_suppress_tokens bad_words_ids force_words_ids forced_decoder_ids sequence_bias lang_to_id
    task_to_id
""")
# `generate` indexes the logits or the embedding with these, so one out of range raises.
INDEXING_KEYS = _words("forced_bos_token_id forced_eos_token_id decoder_start_token_id bad_words_ids sequence_bias")

PROCESSOR_KEYS_HARMLESS = _words("transformers_version _name_or_path _valid_processor_keys _processor_class device")
SENTENCE_KEYS_HARMLESS = _words("__version__ model_type")
SENTENCE_DEFAULTS: dict[str, Any] = {
    "do_lower_case": False,
    "include_prompt": True,
    "similarity_fn_name": "cosine",
    **dict.fromkeys(_words("max_seq_length default_prompt_name prompts truncate_dim")),
}
# The flags of older pooling configs, and the names that newer ones use.
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}

DTYPES = _words("""
    float16 bfloat16 float32 float64 half float double int8 uint8 int16 int32 int64 long int bool
    float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
""")
# The keys that each type of rope scaling must have. Some models rename `su` and `mrope` when they load.
ROPE_KEYS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("default", "proportional", "su", "mrope", "xdrope", "axial"), ()),
    **dict.fromkeys(("linear", "dynamic", "yarn"), ("factor",)),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
    "longrope": ("short_factor", "long_factor"),
}

# The sections of processor_config.json, and the file that each had before transformers 5.
PROCESSOR_PARTS = {
    **dict.fromkeys(("image_processor", "feature_extractor", "audio_processor"), "preprocessor_config.json"),
    "video_processor": "video_preprocessor_config.json",
}
