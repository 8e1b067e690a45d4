import json

import numpy as np
import pytest

import tokcheck
from tests.compare.rules.weights.models import WIDTH, converted, found, random_weights, write_folder, write_gguf

WEIGHTS = random_weights()
UP = "model.layers.3.mlp.up_proj.weight"
LAWS = {"tensor-names-wrapped", "tensor-missing", "tensor-size-wrong", "quantization-undeclared", "index-stale"}
LAWS |= {"gguf-tensor-missing", "gguf-tensor-unplaced", "gguf-tensor-size-wrong"}


def broken_laws(path):
    return {finding.rule: finding.message for finding in tokcheck.check(path).findings if finding.rule in LAWS}


def without(tensors, part):
    return {name: values for name, values in tensors.items() if part not in name}


def renamed(old, new):
    return {name.replace(old, new, 1): values for name, values in WEIGHTS.items()}


def with_experts(number):
    return WEIGHTS | {
        f"model.layers.{i}.mlp.experts.{n}.up_proj.weight": WEIGHTS[UP] for i in range(5) for n in range(number)
    }


@pytest.mark.parametrize(
    ("weights", "config", "rule", "named"),
    [
        (renamed("", "_orig_mod."), {}, "tensor-names-wrapped", "_orig_mod."),
        (renamed("", "base_model.model."), {}, "tensor-names-wrapped", "base_model.model."),
        (renamed("", "student."), {}, "tensor-names-wrapped", "student."),
        (renamed("q_proj.", "q_proj.base_layer."), {}, "tensor-names-wrapped", "base_layer."),
        (without(WEIGHTS, UP), {}, "tensor-missing", UP),
        (without(WEIGHTS, "model.norm"), {}, "tensor-missing", "model.norm.weight"),
        (without(WEIGHTS, "embed"), {}, "tensor-missing", "embed_tokens"),
        (WEIGHTS, {"tie_word_embeddings": False}, "tensor-missing", "lm_head.weight"),
        (without(WEIGHTS, "layers.4"), {"model_type": "olmoe"}, "tensor-missing", "layers.4"),
        (WEIGHTS | {UP: np.ones((WIDTH, 64), "f4")}, {}, "tensor-size-wrong", UP),
        (with_experts(2), {"num_experts": 3}, "tensor-size-wrong", "num_experts"),
        (renamed("proj.weight", "proj.qweight"), {}, "quantization-undeclared", "qweight"),
        (WEIGHTS, {"quantization_config": {"quant_method": "gptq"}}, "quantization-undeclared", "gptq"),
    ],
)
def test_a_broken_folder(tmp_path, weights, config, rule, named):
    laws = broken_laws(write_folder(tmp_path, weights, **config))
    assert list(laws) == [rule]
    assert named in laws[rule]


@pytest.mark.parametrize(
    ("weights", "config"),
    [
        (WEIGHTS, {}),
        (renamed("model.", ""), {}),
        (with_experts(2), {"num_experts": 2}),
        (without(WEIGHTS, "layers.2.self_attn"), {"model_type": "jamba"}),
        (renamed("proj.weight", "proj.qweight"), {"quantization_config": {"quant_method": "gptq"}}),
        (renamed("q_proj.", "q_proj.base_layer."), {"model_type": "own_code"}),
    ],
)
def test_a_healthy_folder(tmp_path, weights, config):
    assert not broken_laws(write_folder(tmp_path, weights, **config))


@pytest.mark.parametrize(
    ("file", "more", "severity"),
    [
        ("model-1.safetensors", [], None),
        ("model-0.safetensors", [], "error"),
        ("model-1.safetensors", ["gone"], "warning"),
    ],
)
def test_the_index(tmp_path, file, more, severity):
    folder = write_folder(tmp_path, WEIGHTS)
    (folder / "model.safetensors").rename(folder / "model-1.safetensors")
    (folder / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": dict.fromkeys([*WEIGHTS, *more], file)})
    )
    finding = found(tokcheck.check(folder), "index-stale")
    assert (finding and finding.severity) == severity


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        (lambda tensors: tensors, []),
        (lambda tensors: without(tensors, "blk.3.attn_v"), ["gguf-tensor-missing"]),
        (lambda tensors: without(tensors, "blk.3.ffn_down"), ["gguf-tensor-missing"]),
        (lambda tensors: without(tensors, "output_norm"), ["gguf-tensor-missing"]),
        (lambda tensors: tensors | {"v.patch_embd.weight": WEIGHTS[UP]}, ["gguf-tensor-unplaced"]),
        (lambda tensors: tensors | {"blk.3.ffn_norm.weight": np.ones(64, "f4")}, ["gguf-tensor-size-wrong"]),
    ],
)
def test_a_gguf(tmp_path, change, rules):
    assert list(broken_laws(write_gguf(tmp_path / "model.gguf", change(converted(WEIGHTS))))) == rules


def test_an_unknown_architecture_is_skipped(tmp_path):
    report = tokcheck.check(write_gguf(tmp_path / "model.gguf", converted(WEIGHTS), "novel"))
    assert any(skip.rule == "gguf-tensor-missing" and "novel" in skip.reason for skip in report.skipped)
