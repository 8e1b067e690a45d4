"""The rules about weights, against what llama.cpp's converter and quantizer and mlx-lm really write."""

import filecmp
import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

import tokcheck
from tests.compare.rules.weights.models import found, permute, stored_tensors
from tests.conformance.altered_weights import to_mlx, unpermute, with_tensors
from tests.conformance.conftest import require_modules
from tests.conformance.tiny_models import ARCHITECTURES, tiny_gguf, tiny_model
from tests.support import copy_folder
from tokcheck.api.inputs import open_model
from tokcheck.compare.catalog import all_rules
from tokcheck.compare.rule import Stage

RULES = [rule.name for rule in all_rules() if rule.stage is Stage.WEIGHTS]
QWEN3_NEXT = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 4,
    "head_dim": 32,
    "vocab_size": 49152,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "num_experts": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
}


def safetensors_bytes(folder):
    from safetensors import deserialize

    return {name: entry["data"] for name, entry in deserialize((folder / "model.safetensors").read_bytes())}


def assert_clean(report, may_skip=()):
    assert [(f.rule, f.message) for f in report.findings if f.rule in RULES and f.rule != "norm-offset"] == []
    assert not [f for f in report.findings if f.rule in RULES and f.severity != "note"]
    assert [skip for skip in report.skipped if skip.rule in RULES and skip.rule not in may_skip] == []


@pytest.mark.parametrize("kind", ["F16", "Q8_0", "Q4_K_M", "Q2_K"])
def test_smollm2_passes(smollm2, smollm2_f16, quantize, kind):
    report = tokcheck.compare(smollm2, smollm2_f16 if kind == "F16" else quantize(smollm2_f16, kind), scan_weights=True)
    assert report.ok
    assert_clean(report)


def test_smollm2_in_mlx_passes(smollm2, tmp_path):
    """mlx-lm saves the tokenizer through transformers 5, which drops the step that splits digits."""
    folder = to_mlx(smollm2, "-q")
    report = tokcheck.compare(smollm2, folder, scan_weights=True)
    assert_clean(report)
    assert report.ok
    assert ("split-mismatch", "warning") in [(finding.rule, finding.severity) for finding in report.findings]
    as_mlx_loads = [AutoTokenizer.from_pretrained(side).encode(".  1") for side in (smollm2, folder)]
    assert as_mlx_loads[0] == as_mlx_loads[1]
    before, after = (Tokenizer.from_file(str(side / "tokenizer.json")) for side in (smollm2, folder))
    assert before.encode(".  1").ids != after.encode(".  1").ids
    # The same file in a folder that other runtimes load is a fault.
    resaved = copy_folder(smollm2, tmp_path, {"tokenizer.json": (folder / "tokenizer.json").read_bytes()})
    assert [finding.rule for finding in tokcheck.compare(smollm2, resaved).failing] == ["split-mismatch"]


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_tiny_conversions_pass(model_type):
    folder = tiny_model(model_type)
    is_fused = model_type == "phi3"
    assert_clean(tokcheck.compare(folder, tiny_gguf(folder, "--outtype", "f16")), ["qk-row-order"] * is_fused)


def test_a_fine_tune_against_its_base_is_a_warning(hub_folder, smollm2_f16):
    base = hub_folder("HuggingFaceTB/SmolLM2-135M", weights=True)
    report = tokcheck.compare(base, smollm2_f16)
    assert [(f.rule, f.severity) for f in report.findings if f.rule in RULES] == [
        ("weights-differ", "warning"),
        ("reference-not-source", "note"),
    ]


def test_the_base_model_has_not_learned_the_instruct_models_markers(hub_folder, smollm2, tmp_path):
    base = hub_folder("HuggingFaceTB/SmolLM2-135M", weights=True)
    folder = copy_folder(
        base, tmp_path / "model", {"tokenizer_config.json": (smollm2 / "tokenizer_config.json").read_bytes()}
    )
    assert found(tokcheck.check(folder), "token-untrained").evidence["ids"] == [1, 2]


# What is done to the source, whose Q has 4 heads and K 2, so that the converter's own permutation gives the fault.
EXPORTERS = {
    "not permuted": unpermute,
    "twice": permute,
    "wrong head count": lambda matrix, heads: unpermute(permute(matrix, 4), heads),
}


@pytest.mark.parametrize("cause", EXPORTERS)
def test_a_wrong_order_is_named_and_repaired(tmp_path, cause):
    def export(name, tensor):
        return (
            EXPORTERS[cause](tensor, 4 if "q_proj" in name else 2) if "q_proj" in name or "k_proj" in name else tensor
        )

    source, fixed = tiny_model("llama"), tmp_path / "fixed.gguf"
    spoilt = tiny_gguf(with_tensors(source, tmp_path / "tiny", export), "--outtype", "q8_0")
    assert list(found(tokcheck.compare(source, spoilt), "qk-row-order").evidence["causes"]) == [cause]
    assert tokcheck.fix(spoilt, reference=source, output=fixed, unsafe=True).ok
    assert stored_tensors(fixed) == stored_tensors(tiny_gguf(source, "--outtype", "q8_0"))


def test_quantized_smollm2_is_restored_byte_for_byte(smollm2, smollm2_q4, tmp_path):
    spoilt, fixed = Path(shutil.copyfile(smollm2_q4, tmp_path / "spoilt.gguf")), tmp_path / "fixed.gguf"
    for tensor in gguf.GGUFReader(spoilt, "r+").tensors:
        if "attn_k" in tensor.name:
            tensor.data[:] = permute(unpermute(np.array(tensor.data), 3), 6)
        elif "norm" in tensor.name:
            tensor.data[:] += 1
    assert tokcheck.fix(spoilt, reference=smollm2, output=fixed, unsafe=True).ok
    assert filecmp.cmp(fixed, smollm2_q4, shallow=False)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("added", [1, -1])
def test_gemmas_norms_are_repaired(tmp_path, dtype, added):
    import torch

    source = with_tensors(tiny_model("gemma2"), tmp_path / "a" / "tiny", lambda _, t: t.to(getattr(torch, dtype)))
    shifted = with_tensors(source, tmp_path / "b" / "tiny", lambda name, t: t.float() + added if "norm" in name else t)
    spoilt, fixed = tiny_gguf(shifted, "--outtype", "f16"), tmp_path / "fixed.gguf"
    assert found(tokcheck.compare(source, spoilt), "norm-offset").evidence["offset"] == 1 + added
    tokcheck.fix(spoilt, reference=source, output=fixed, unsafe=True)
    assert stored_tensors(fixed) == stored_tensors(tiny_gguf(source, "--outtype", "f16"))


@pytest.fixture(scope="module")
def qwen3_next(tmp_path_factory):
    """Its norms get 1 added by mlx-lm's converter."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    folder = copy_folder(tiny_model("qwen3"), tmp_path_factory.mktemp("next") / "tiny")
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("qwen3_next", **QWEN3_NEXT), dtype=torch.bfloat16)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data += torch.randn_like(weight) * 0.2
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    # mlx-lm looks for these at the root.
    (folder / "config.json").write_text(json.dumps(config | {"rope_theta": 10000.0, "partial_rotary_factor": 0.25}))
    return folder


def test_both_converters_add_one_to_qwen3_nexts_norms(qwen3_next):
    assert_clean(tokcheck.compare(qwen3_next, tiny_gguf(qwen3_next, "--outtype", "f16", "--no-mtp")))
    report = tokcheck.compare(qwen3_next, to_mlx(qwen3_next))
    assert_clean(report)
    assert "not what a loader adds in memory" in found(report, "norm-offset").message


@pytest.mark.parametrize("added", [1, -1])
def test_an_mlx_conversion_with_one_added_twice_or_never(qwen3_next, tmp_path, added):
    def shift(name, tensor):
        return tensor + added if "norm" in name and "linear_attn" not in name else tensor

    spoilt, fixed = to_mlx(with_tensors(qwen3_next, tmp_path / "tiny", shift)), tmp_path / "fixed"
    finding = found(tokcheck.compare(qwen3_next, spoilt), "norm-offset")
    assert (finding.severity, finding.evidence["offset"], finding.evidence["expected"]) == ("error", 1 + added, 1)
    tokcheck.fix(spoilt, reference=qwen3_next, output=fixed, unsafe=True, select="norm-offset")
    assert safetensors_bytes(fixed) == safetensors_bytes(to_mlx(qwen3_next))


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
def test_mlx_matrices_decode_as_in_mlx(tmp_path, bits):
    require_modules("mlx")
    import mlx.core as mx

    settings = {"bits": bits, "group_size": 32}
    parts = mx.quantize(mx.array(np.random.default_rng(0).normal(size=(9, 96)).astype("f4")), **settings)
    folder = copy_folder(tiny_model("llama"), tmp_path, {"config.json": lambda old: old.update(quantization=settings)})
    mx.save_safetensors(str(folder / "model"), dict(zip(("m.weight", "m.scales", "m.biases"), parts, strict=True)))
    decoded = open_model(folder).tensors["m.weight"].rows([8, 0, 3])
    np.testing.assert_allclose(decoded, np.array(mx.dequantize(*parts, **settings))[[8, 0, 3]], atol=1e-6)
