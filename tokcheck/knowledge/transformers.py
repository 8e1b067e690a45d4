"""Facts about transformers' tokenizer classes. Checked against 4.57.6 and 5.27.1."""

_LLAMA = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_GPT2 = dict.fromkeys(("bos", "eos", "unk"), "<|endoftext|>")
_ROBERTA = {**_LLAMA, "sep": "</s>", "cls": "<s>", "pad": "<pad>", "mask": "<mask>"}
_BERT = {role: f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}

# The tokens that a class assumes when the configs name none.
CLASS_DEFAULT_TOKENS: dict[str, dict[str, str]] = {
    "LlamaTokenizer": _LLAMA,
    "CodeLlamaTokenizer": _LLAMA,
    "GemmaTokenizer": {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>"},
    "GPT2Tokenizer": _GPT2,
    "GPTNeoXTokenizer": _GPT2,
    "CodeGenTokenizer": _GPT2,
    "CLIPTokenizer": {**_GPT2, "bos": "<|startoftext|>", "pad": "<|endoftext|>"},
    "Qwen2Tokenizer": dict.fromkeys(("eos", "unk", "pad"), "<|endoftext|>"),
    "RobertaTokenizer": _ROBERTA,
    "XLMRobertaTokenizer": _ROBERTA,
    "BertTokenizer": _BERT,
    "T5Tokenizer": {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"},
}

# In version 4, these classes rebuild the post-processor from `add_bos_token` and `add_eos_token`, with these defaults.
CLASSES_WITH_FLAGS: dict[str, dict[str, bool]] = {
    **{f"{name}Tokenizer": {"bos": True, "eos": False} for name in ("Llama", "CodeLlama", "Gemma", "Cohere")},
    "GPTNeoXTokenizer": {"bos": False, "eos": False},
}

# The usual texts of the fill-in-the-middle tokens. Configs rarely name them, so they are found by their text.
FIM_NAMES = {
    "fim_pre": ("<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<|code_prefix|>"),
    "fim_suf": ("<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<|code_suffix|>"),
    "fim_mid": ("<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<|code_middle|>"),
}


# The class that builds the tokenizer from the older files when no config names one, by model type.
IMPLIED_CLASSES = {
    "bert": "BertTokenizer",
    "gemma": "GemmaTokenizer",
    "gpt2": "GPT2Tokenizer",
    "llama": "LlamaTokenizer",
    "qwen2": "Qwen2Tokenizer",
    "roberta": "RobertaTokenizer",
    "t5": "T5Tokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
# These classes add the tokens of these roles to every text, whatever the config's flags say.
ALWAYS_ADDED = {"RobertaTokenizer": ("bos", "eos"), "XLMRobertaTokenizer": ("bos", "eos"), "T5Tokenizer": ("eos",)}
# These number their tokens as fairseq does, one higher than their SentencePiece model.
FAIRSEQ_CLASSES = frozenset({"XLMRobertaTokenizer"})
# The mask token of these swallows the white space before it.
STRIP_BEFORE_MASK = frozenset({"RobertaTokenizer", "XLMRobertaTokenizer"})
# How many `<extra_id_N>` tokens T5 adds when the config has no `extra_ids`.
T5_SENTINELS = 100


# The class of version 5 that runs tokenizer.json as it is written.
GENERIC = "TokenizersBackend"
# Model types that get this class whatever the folder names.
_FORCED = {
    GENERIC: """
    EvollaModel arctic aria beam bigbird_pegasus canary chatlm cohere_asr ernie4_5 ernie4_5_moe flex_olmo fuyu glm glm4
    glm4_moe glm4_moe_lite glm4v glm4v_moe glm_image glmasr got_ocr2 gpt_bigcode gradium_phonon_tts granite granitemoe
    granitemoehybrid granitemoeshared h2ovl_chat hyperclovax hyperclovax_vlm internlm2 internlm3 iquestcoder jamba
    kimi_k25 kimi_linear kosmos-2 llava llava_next mimo_v2_flash minicpm3 minicpm_ocr minicpmv minicpmv4_6 minicpmv4_7
    minimax_m2 ministral ministral3 mistral mistral3 mistral_large4 mixtral modernbert modernbert-decoder molmo molmo2
    nemo_speechlm nemotron nvfp4 nystromformer olmo2 olmo3 olmo_hybrid omniasr opencua openvla paddleocr_vl pegasus_x
    persimmon phi3 phi3_v phimoe pix2struct pixtral pocket_tts smolvlm stablelm step3_vl umt5 vipllava voxtral
    voxtral_realtime xlm-roberta-xl
    """,
    "Qwen2Tokenizer": "qwen2",
    "Qwen3_5Tokenizer": "qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen4_exp",
    "GPT2Tokenizer": "hyperclovax_vision_v2",
}
# Model types that get this class when the folder names none.
_USUAL = {
    "GPT2Tokenizer": "codegen dbrx gpt2 gpt_neo gptj jais2 opt phi starcoder2",
    "Qwen2Tokenizer": "qwen2_5_vl qwen2_moe qwen2_vl qwen3 qwen3_moe qwen3_next qwen3_vl qwen3_vl_moe",
    "GemmaTokenizer": "gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma",
    "GPTNeoXTokenizer": "falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv",
    "BertTokenizer": "bert",
    "RobertaTokenizer": "roberta",
}
FORCED_CLASSES = {model_type: name for name, types in _FORCED.items() for model_type in types.split()}
USUAL_CLASSES = {model_type: name for name, types in _USUAL.items() for model_type in types.split()}

# The split patterns that classes have in their code.
CLIP_PATTERN = r"<\|startoftext\|>|<\|endoftext\|>|'s|'t|'re|'ve|'m|'ll|'d|[\p{L}]+|[\p{N}]|[^\s\p{L}\p{N}]+"
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

QWEN_PATTERNS = {
    "Qwen2Tokenizer": QWEN_PATTERN,
    "Qwen3_5Tokenizer": QWEN_PATTERN.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}"),
}
