"""Folders that differ from a fixture in a field or a file, with what stops the converter on each.

Conformance gives them to the real converter. It knows no fixture's hash, so "pre" means that it got that far.
"""

import json
import struct

from tests.support import FIXTURES, copy_folder

CONFIG, SETTINGS, JSON, MODEL = "config.json", "tokenizer_config.json", "tokenizer.json", "tokenizer.model"


def setting(*removed, **changes):
    def edit(document):
        document.update(changes)
        for key in removed:
            del document[key]

    return edit


def config(*removed, **changes):
    return {CONFIG: setting(*removed, **changes)}


def named(architecture, model_type="custom", *removed, **changes):
    return config(*removed, architectures=[architecture], model_type=model_type, **changes)


def nested(key, architecture, **outer):
    def edit(document):
        inner = {**document, "architectures": [architecture]}
        document.clear()
        document.update({"architectures": ["Wrapper"], "model_type": "wrapper", key: inner, **outer})

    return {CONFIG: edit}


def weights(name="model.norm.weight"):
    header = json.dumps({name: {"dtype": "F32", "shape": [64], "data_offsets": [0, 256]}}).encode()
    return {"model.safetensors": struct.pack("<Q", len(header)) + header + struct.pack("<f", 1) * 64}


def quantized(**settings):
    return config(quantization_config=settings) | weights()


def listing_token(token_id):
    entry = {str(token_id): {"content": "<|new|>", "special": True}}
    return {SETTINGS: lambda document: document.setdefault("added_tokens_decoder", {}).update(entry)}


PHI3 = named("Phi3ForCausalLM", "phi3", num_key_value_heads=4, original_max_position_embeddings=512)
OWN_CLASS = {SETTINGS: setting(tokenizer_class="Own", auto_map={"AutoTokenizer": ["own.Own", None]})}
MODULES = {"modules.json": json.dumps([{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}])}
TWO_GROUPS = {"a": {"weights": {}}, "b": {"weights": {}}}

CASES = {
    "llama": (None, "spm", {}),
    "llama without tokenizer.model": (None, "spm", {MODEL: None}),
    "unknown hash": ("pre", "bpe", {}),
    "unknown hash in BERT": ("pre", "wordpiece", {}),
    "pooling config left behind": ("file", "wordpiece", MODULES),
    "pooling config": ("pre", "wordpiece", MODULES | {"1_Pooling/config.json": '{"pooling_mode_mean_tokens": true}'}),
    "t5": (None, "unigram", {}),
    "t5 without spiece.model": ("file", "unigram", {"spiece.model": None}),
    "t5 with too few rows": ("size", "unigram", config(vocab_size=100)),
    "unregistered": ("unsupported", "spm", named("BartForConditionalGeneration")),
    "a classifier": ("unsupported", "spm", named("LlamaForSequenceClassification", "llama")),
    "a wrapper's name": ("architecture", "spm", named("FSDPLlamaForCausalLM", "llama")),
    "no architectures": ("architecture", "spm", config("architectures")),
    "empty architectures": ("architecture", "spm", config(architectures=[])),
    "nor a model type": ("architecture", "spm", config("architectures", "model_type")),
    "in text_config": (None, "spm", nested("text_config", "LlamaForCausalLM")),
    "in llm_config": (None, "spm", nested("llm_config", "Qwen2ForCausalLM")),
    "in a section that is not read": ("unsupported", "spm", nested("decoder", "LlamaForCausalLM")),
    "inner name wins": ("unsupported", "spm", nested("text_config", "Other", architectures=["LlamaForCausalLM"])),
    "layers by default": (None, "spm", config("num_hidden_layers")),
    "no layers": ("setting", "spm", named("LlamaForCausalLM", "custom", "num_hidden_layers")),
    "no vocab_size": ("setting", "spm", named("LlamaForCausalLM", "custom", "vocab_size")),
    "gpt2 without n_ctx": ("setting", "bpe", named("GPT2LMHeadModel", "gpt2")),
    "ids past vocab_size": ("size", "bpe", config(vocab_size=639)),
    "pieces past vocab_size": (None, "spm", config(vocab_size=700)),
    "mamba pads vocab_size": ("pre", "bpe", named("MambaForCausalLM", "mamba", vocab_size=639, intermediate_size=128)),
    "llama drops a token past vocab_size": (None, "spm", listing_token(704)),
    "phi3": (None, "spm", PHI3),
    "phi3 with a token past vocab_size": ("size", "spm", PHI3 | listing_token(704)),
    "phi3 without tokenizer.model": ("file", "spm", PHI3 | {MODEL: None}),
    "phi3 without a class": ("setting", "spm", PHI3 | {SETTINGS: setting("tokenizer_class")}),
    "internlm2 with spare rows": ("size", "spm", named("InternLM2ForCausalLM", vocab_size=710)),
    "baichuan without tokenizer.model": ("file", "spm", named("BaichuanForCausalLM") | {MODEL: None}),
    "broken tokenizer.model": ("file", "spm", {MODEL: "not a model"}),
    "mistral3": (None, "spm", named("Mistral3ForConditionalGeneration")),
    "qwen without its class": ("pre", "bpe", named("QWenLMHeadModel")),
    "unknown class": ("class", "bpe", {SETTINGS: setting(tokenizer_class="NewTokenizer")}),
    "unknown class, never loaded": (None, "spm", {SETTINGS: setting(tokenizer_class="NewTokenizer")}),
    "own class": ("code", "bpe", OWN_CLASS | {"own.py": ""}),
    "own class, not there": ("file", "bpe", OWN_CLASS),
    "plain weights": (None, "spm", weights()),
    "awq": ("quantization", "spm", quantized(quant_method="awq")),
    "bitsandbytes": ("quantization", "spm", quantized(quant_method="bitsandbytes")),
    "gptq": (None, "spm", quantized(quant_method="gptq", bits=4)),
    "two groups": (
        "quantization",
        "spm",
        quantized(quant_method="compressed-tensors", format="int-quantized", config_groups=TWO_GROUPS),
    ),
    "unmerged adapter": ("tensor", "spm", weights("model.layers.0.mlp.up_proj.lora_A.default.weight")),
    "compiled": ("tensor", "spm", weights("_orig_mod.model.norm.weight")),
    "value head": ("tensor", "spm", weights("v_head.summary.weight")),
}


def build(name, parent):
    _, base, edits = CASES[name]
    return copy_folder(FIXTURES / base, parent / f"case-{list(CASES).index(name)}", edits)


# The tokens that some architecture's converter looks up by their text.
LOOKED_UP = ["<|user|>", "<|observation|>", "<|endoftext|>", "[gMASK]", "<|endofassistant|>", "<|eot|>", "<|return|>"]


def with_stops(target, base, architecture):
    """A fixture of that architecture, whose configs list its EOS and the first two of `LOOKED_UP` as stops."""
    stated = json.loads((FIXTURES / base / CONFIG).read_text())
    first = stated["vocab_size"]
    stops = [first, first + 1, stated["eos_token_id"]]

    def add_tokens(document):
        like = document["added_tokens"][0]
        document["added_tokens"] += [{**like, "id": i, "content": text} for i, text in enumerate(LOOKED_UP, first)]

    changes = named(architecture, vocab_size=first + len(LOOKED_UP), eos_token_id=stops)
    changes["tokenizer_config.json"] = lambda config: config.pop("added_tokens_decoder", None)
    changes |= {JSON: add_tokens, "generation_config.json": setting(eos_token_id=stops)}
    return copy_folder(FIXTURES / base, target, changes)
