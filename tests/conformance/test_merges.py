"""`compare ADAPTER MERGED`, on what PEFT and mlx-lm really save and merge."""

import copy
import json
import shutil
import sys

import pytest

import tokcheck
from tests.conformance.altered_weights import to_mlx
from tests.conformance.conftest import require_modules, run
from tests.conformance.tiny_models import tiny_gguf, tiny_model
from tests.support import copy_folder

ATTENTION = {"target_modules": ["q_proj", "k_proj", "v_proj"]}
ADAPTERS = {
    "plain": ("llama", {"target_modules": "all-linear"}),
    "ranks": (
        "llama",
        {**ATTENTION, "use_rslora": True, "rank_pattern": {"k_proj": 2}, "alpha_pattern": {"q_proj": 3}},
    ),
    "DoRA": ("llama", {**ATTENTION, "use_dora": True}),
    "embedding": ("llama", {"target_modules": ["embed_tokens", "lm_head"]}),
    "saved embeddings": ("llama", {**ATTENTION, "modules_to_save": ["embed_tokens", "lm_head", "norm"]}),
    "trainable tokens": ("llama", {**ATTENTION, "trainable_token_indices": [401, 77]}),
    "biases": ("qwen2", {**ATTENTION, "bias": "all"}),
    "experts": ("mixtral", {"target_modules": [], "target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}),
}


def about_tensors(adapter, candidate):
    report = tokcheck.compare(adapter, candidate, select=["merge-differs"])
    return [it.message for it in report.findings], report.pairs[0].tensors.not_compared


def saved(base, tmp_path, **settings):
    """The adapter, and its merge."""
    require_modules("torch", "peft")
    import peft
    import torch
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    config = peft.LoraConfig(r=4, lora_alpha=8, **copy.deepcopy(settings))
    model = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(base), config)
    with torch.no_grad():
        for weight in (it for it in model.parameters() if it.requires_grad):
            weight += 0.05 * torch.randn_like(weight)
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    model.merge_and_unload().save_pretrained(copy_folder(base, tmp_path / "merged"))
    return tmp_path / "adapter", tmp_path / "merged"


@pytest.mark.parametrize("name", ADAPTERS)
def test_pefts_merge_passes_and_the_bare_base_fails(name, tmp_path):
    base = tiny_model(ADAPTERS[name][0])
    adapter, merged = saved(base, tmp_path, **ADAPTERS[name][1])
    assert about_tensors(adapter, merged) == about_tensors(adapter, tiny_gguf(merged, "--outtype", "f16")) == ([], ())
    (message,), _ = about_tensors(adapter, base)
    assert "equal the base's" in message


@pytest.mark.parametrize("modules", [["embed_tokens"], ["embed_tokens", "lm_head"]])
def test_saved_embeddings_on_a_tied_base(modules, tmp_path):
    from safetensors.torch import load_file, save_file

    adapter, merged = saved(
        tiny_model("llama", tie_word_embeddings=True), tmp_path, modules_to_save=modules, **ATTENTION
    )
    assert about_tensors(adapter, merged) == ([], ())
    tensors = load_file(merged / "model.safetensors")
    save_file({name: it.clone() for name, it in tensors.items() if name != "lm_head.weight"}, merged / "tied")
    (merged / "tied").replace(merged / "model.safetensors")
    assert ["no output matrix" in it for it in about_tensors(adapter, merged)[0]] == [True] * ("lm_head" in modules)


def test_pissa_changes_its_base_so_it_is_not_judged_and_is_lost_in_a_gguf(tmp_path):
    adapter, merged = saved(tiny_model("llama"), tmp_path, init_lora_weights="pissa", **ATTENTION)
    report = tokcheck.compare(adapter, merged)
    assert "merge-differs" not in [it.rule for it in report.findings]
    assert len(report.pairs[0].tensors.not_compared) == 6
    assert "init_lora_weights" in [it.location.rpartition(" ")[2] for it in tokcheck.check(adapter).findings]


def test_mlx_lms_adapter_and_its_fusing(tmp_path):
    require_modules("mlx_lm")
    import mlx.core as mx
    from mlx.utils import tree_flatten
    from mlx_lm import load
    from mlx_lm.tuner.utils import linear_to_lora_layers

    base, adapter = shutil.copytree(to_mlx(tiny_model("mixtral")), tmp_path / "base"), tmp_path / "adapters"
    model, settings = load(base)[0], {"rank": 4, "scale": 3.0, "dropout": 0.0}
    model.freeze()
    linear_to_lora_layers(model, 2, settings)
    adapter.mkdir()
    trained = {name: 0.05 * mx.random.normal(it.shape) for name, it in tree_flatten(model.trainable_parameters())}
    mx.save_safetensors(str(adapter / "adapters.safetensors"), trained)
    config = {"model": str(base), "fine_tune_type": "lora", "num_layers": 2, "lora_parameters": settings}
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    fused = tmp_path / "fused"
    run(sys.executable, "-m", "mlx_lm", "fuse", "--model", base, "--adapter-path", adapter, "--save-path", fused)
    assert tokcheck.check(adapter).ok
    assert about_tensors(adapter, fused) == ([], ())
    assert "equal the base's" in about_tensors(adapter, base)[0][0]
