"""The class that `AutoTokenizer` of transformers 5 picks for a folder. Checked against 5.27.1."""

from __future__ import annotations

from tokcheck.model.artifact import Artifact, Format
from tokcheck.readers import folder as names
from tokcheck.readers.claims import own_tokenizer_class
from tokcheck.readers.tokenizer_json import steps
from tokcheck.runtimes.transformers.runtime import tokenizer_class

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
