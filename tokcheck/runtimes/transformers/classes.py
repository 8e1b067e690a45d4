"""What transformers' tokenizer classes add to a folder that has no tokenizer.json."""

from __future__ import annotations

from typing import Any

from tokcheck.knowledge.families import CLASS_DEFAULT_TOKENS
from tokcheck.model.artifact import Artifact, Format
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.claims import own_tokenizer_class
from tokcheck.readers.tokenizer_json import steps

# The class that `AutoTokenizer` takes when no config names one.
_BY_MODEL_TYPE = {
    "bert": "BertTokenizer",
    "gemma": "GemmaTokenizer",
    "gpt2": "GPT2Tokenizer",
    "llama": "LlamaTokenizer",
    "qwen2": "Qwen2Tokenizer",
    "roberta": "RobertaTokenizer",
    "t5": "T5Tokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
# These put their tokens around every text, and read no flag.
ALWAYS_ADDED = {"RobertaTokenizer": ("bos", "eos"), "XLMRobertaTokenizer": ("bos", "eos"), "T5Tokenizer": ("eos",)}
FAIRSEQ_CLASSES = frozenset({"XLMRobertaTokenizer"})
_STRIP_BEFORE_MASK = frozenset({"RobertaTokenizer", "XLMRobertaTokenizer"})
_T5_SENTINELS = 100
_MOST_SENTINELS = 10_000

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


def tokenizer_class(folder: Artifact) -> str:
    declared = [folder.document(file).get("tokenizer_class") for file in (names.TOKENIZER_CONFIG, names.CONFIG)]
    implied = _BY_MODEL_TYPE.get(str(folder.document(names.CONFIG).get("model_type")), "")
    return next((name.removesuffix("Fast") for name in declared if isinstance(name, str)), implied)


def class_tokens(folder: Artifact) -> list[dict[str, Any]]:
    """The special tokens that the class brings, as tokenizer.json entries without an id."""
    name = tokenizer_class(folder)
    entries: list[dict[str, Any]] = [{"content": text} for text in _sentinels(folder)]
    for role, text in CLASS_DEFAULT_TOKENS.get(name, {}).items():
        if not claims.name_claims(folder, role):
            entries.append({"content": text, "lstrip": role == "mask" and name in _STRIP_BEFORE_MASK})
    return [{"id": -1, "special": True, **entry} for entry in entries]


def _sentinels(folder: Artifact) -> list[str]:
    """T5 numbers them down from the end of the table."""
    total = folder.document(names.TOKENIZER_CONFIG).get("extra_ids", _T5_SENTINELS)
    if tokenizer_class(folder) != "T5Tokenizer" or type(total) is not int or total > _MOST_SENTINELS:
        return []
    return [f"<extra_id_{number}>" for number in reversed(range(total))]


def model_type_of(folder: Artifact) -> str:
    return str(folder.document(names.CONFIG).get("model_type"))


def chosen_class(folder: Artifact) -> str:
    """Empty where the folder brings code of its own."""
    declared, model_type = tokenizer_class(folder), model_type_of(folder)
    if own_tokenizer_class(folder):
        return ""
    if model_type in FORCED_CLASSES:
        return FORCED_CLASSES[model_type]
    if declared == "LlamaTokenizer" and _is_byte_level(folder):
        return GENERIC
    return declared or USUAL_CLASSES.get(model_type, GENERIC)


def _is_byte_level(folder: Artifact) -> bool:
    if folder.main.format is not Format.TOKENIZER_JSON:
        return False
    stages = (folder.main.content.get(stage) for stage in ("pre_tokenizer", "decoder"))
    return any(step.get("type") == "ByteLevel" for stage in stages for step in steps(stage))
