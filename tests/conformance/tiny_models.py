"""Tiny random models, saved by transformers, that llama.cpp's converter accepts."""

import json
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

from tests.conformance.conftest import CACHE, cached, digest, installed, require_modules, unavailable
from tests.support import FIXTURES

_SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
_HEAD = {"head_dim": 16}
_EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_NO_GQA = {"num_key_value_heads": 4}
# By model type: the tokenizer that its converter class reads, and what its config needs besides the sizes.
_RECIPES = {
    "llama": ("spm", {}),
    "mistral": ("spm", {"sliding_window": 128}),
    "mixtral": ("spm", {"num_local_experts": 2}),
    "gemma": ("gemma", {"head_dim": 32}),
    "gemma2": ("gemma", {"head_dim": 32, "sliding_window": 128}),
    "gemma3_text": ("gemma", {"head_dim": 32, "sliding_window": 128, "num_hidden_layers": 6}),
    "phi3": ("spm", {"original_max_position_embeddings": 512}),
    "granite": ("spm", {}),
    "arcee": ("spm", {}),
    "nemotron": ("spm", {}),
    "qwen2": ("spm", {}),  # its class would change the hash of a borrowed BPE
    "qwen2_moe": ("bpe", {**_EXPERTS, "shared_expert_intermediate_size": 32}),
    "qwen3": ("bpe", _HEAD),
    "qwen3_moe": ("bpe", {**_HEAD, **_EXPERTS}),
    "phi": ("bpe", {**_NO_GQA, "intermediate_size": 256}),
    "olmo": ("bpe", {}),
    "olmo2": ("bpe", {}),
    "smollm3": ("bpe", {"num_hidden_layers": 4}),
    "cohere": ("bpe", {}),
    "stablelm": ("bpe", {}),
    "starcoder2": ("bpe", {}),
}
ARCHITECTURES = list(_RECIPES)
# The converter knows a byte-level BPE only by the hash of a published one.
_PUBLISHED_BPE = "HuggingFaceTB/SmolLM2-135M"
_TOKEN_IDS = {
    "gemma": {"vocab_size": 704, "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0},
    "spm": {"vocab_size": 704, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None},
    "bpe": {"vocab_size": 49152, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None},
}


def tiny_model(model_type, **config_overrides):
    """A shared folder: copy it before changing it."""
    require_modules("torch", "transformers")
    tokenizer, settings = _RECIPES[model_type]
    settings = {**_SIZES, **_TOKEN_IDS[tokenizer], **settings, **config_overrides}
    key = digest(_tokenizer_files(tokenizer), model_type, json.dumps(settings, sort_keys=True))
    # The folder's name becomes general.name, and llama.cpp expects Phi-3's tokens of a model called phi3.
    return cached(Path("tiny", key, "tiny"), lambda target: _save(model_type, settings, tokenizer, target))


def tiny_gguf(folder, *arguments):
    """A shared GGUF. The converter runs in this process, as starting it takes longer than a tiny model does."""
    script = installed(CACHE / "llama.cpp") / "convert_hf_to_gguf.py"
    files = [*Path(folder).iterdir(), script, script.parent / "conversion" / "base.py"]

    def convert(target):
        run_converter(script.name, folder, "--outfile", target, *arguments)

    return cached(Path("converted", digest(files, Path(folder).name, *arguments), "tiny.gguf"), convert)


def run_converter(name, *arguments):
    """Runs one of llama.cpp's scripts in this process."""
    script = installed(CACHE / "llama.cpp") / name
    words = [str(word) for word in (script, *arguments)]
    # An installed `gguf` that is already imported would lack the converter's newer architectures.
    others = {name: sys.modules.pop(name) for name in _converter_modules()}
    sys.modules.update(_CONVERTER_MODULES)
    try:
        with mock.patch("sys.argv", words), mock.patch("sys.path", [str(script.parent), *sys.path]):
            runpy.run_path(str(script), run_name="__main__")
    finally:
        _CONVERTER_MODULES.update({name: sys.modules.pop(name) for name in _converter_modules()})
        sys.modules.update(others)


_CONVERTER_MODULES = {}


def _converter_modules():
    return [name for name in sys.modules if name.partition(".")[0] in ("gguf", "conversion")]


def _save(model_type, settings, tokenizer, target):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **json.loads(json.dumps(settings))))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:  # fresh norms are constant, which would hide an offset or a mix-up
                weight.add_(torch.randn_like(weight) * 0.2)
    model.save_pretrained(target)
    for file in _tokenizer_files(tokenizer):
        shutil.copyfile(file, target / file.name)


def _tokenizer_files(kind):
    makers = {"bpe": ("published-bpe", _download_bpe), "gemma": ("gemma-like", _train_like_gemma)}
    folder = cached(Path("tiny", makers[kind][0]), makers[kind][1]) if kind in makers else FIXTURES / kind
    return sorted(folder.glob("tokenizer*"))


def _train_like_gemma(target):
    """Gemma's converter takes for granted that no space is prefixed, and which tokens lie at 67 to 70 and 107."""
    import sentencepiece

    named = {67: "fim_prefix", 68: "fim_middle", 69: "fim_suffix", 70: "file_separator"}
    markers = [f"<|{named[i]}|>" if i in named else f"<unused{i}>" for i in range(4, 106)]
    target.mkdir()
    with open(target / "tokenizer.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            input=str(FIXTURES / "text.txt"),
            model_writer=file,
            model_type="bpe",
            vocab_size=704,
            byte_fallback=True,
            add_dummy_prefix=False,
            remove_extra_whitespaces=False,
            normalization_rule_name="identity",
            control_symbols=[*markers, "<start_of_turn>", "<end_of_turn>"],
            minloglevel=2,
            **{f"{role}_id": i for i, role in enumerate(("pad", "eos", "bos", "unk"))},
            **{f"{role}_piece": f"<{role}>" for role in ("pad", "eos", "bos", "unk")},
        )
    (target / "tokenizer_config.json").write_text('{"tokenizer_class": "GemmaTokenizer", "add_bos_token": true}')


def _download_bpe(target):
    import huggingface_hub

    try:
        huggingface_hub.snapshot_download(_PUBLISHED_BPE, local_dir=target, allow_patterns=["tokenizer*.json"])
    except OSError as error:
        unavailable(f"cannot download {_PUBLISHED_BPE}: {error}")
