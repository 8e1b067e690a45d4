"""The token texts and model names that llama.cpp acts on."""

from __future__ import annotations

# A role without an id goes to a token of one of these names.
ROLE_NAMES = {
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

STOP_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
STOP_NAMES = (
    *ROLE_NAMES["eot"],
    *("<|eom_id|>", "<|eot|>", "<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "</s>", "[EOS]", "<eos>"),
    *("<turn|>", "<|tool_response>", "[e~[", "<|ifm|im_end|>"),
)
STOP_NAMES_BY_PRE = {"flint": ("<|user|>", "<|observation|>")}

# Harmony's markers are made user-defined, so that they are always printed.
ALWAYS_PRINTED = ("<|channel|>", "<|message|>", "<|start|>", "<|constrain|>")
# `<|end|>` stops nothing in a vocabulary that has one name from each group.
HARMONY_STOPS = (("<|call|>", "<|calls|>"), ("<|return|>", "<|flush|>"))
# `</s>` is ordinary text beside one of these stops, or beside the marker.
PLAIN_S_STOPS = ("<|tool_response>", "<|plamo:eos|>")
PLAIN_S_MARKER = '<rfl:parameter name="'

# Each is looked for as a substring.
MASK_LSTRIP_PRES = ("jina-v2-de", "jina-v2-es", "jina-v2-code", "mmbert")
MASK_LSTRIP_ARCHITECTURES = ("nomic-bert-moe", "jina-bert-v3")
PHI3_MODEL_NAMES = ("phi-3", "phi3")
MODERN_BERT_MODEL_NAME = "modern-bert"
PHI3_UNSTRIPPED = ("<unk>", "<s>", "<|endoftext|>")
