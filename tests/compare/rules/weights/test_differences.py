"""Every tensor is compared, and a difference gets its cause."""

import gguf
import numpy as np
import pytest

import tokcheck
from tests.compare.rules.weights.models import (
    EMBEDDING,
    HEADS,
    LAYERS,
    OUTPUT,
    WIDTH,
    converted,
    found,
    random_weights,
    stored_tensors,
    write_folder,
    write_gguf,
)
from tests.support import problems, rewrite_gguf

ERROR = [("tensor-differs", "error")]
every_layer = range(LAYERS)


def swapped(tensors, *pairs):
    return tensors | {one: tensors[other] for pair in pairs for one, other in (pair, pair[::-1])}


def in_layers(one, other):
    return [(f"blk.{layer}.{one}.weight", f"blk.{layer}.{other}.weight") for layer in every_layer]


def two_layers(tensors):
    return [(name, name.replace(".1.", ".2.")) for name in tensors if name.startswith("blk.1.")]


def transposed(tensors):
    return tensors | {name: it.T.copy() for name, it in tensors.items() if "attn_output" in name}


MISPLACED = {
    "is swapped with `blk.0.ffn_up.weight`": lambda it: swapped(it, *in_layers("ffn_gate", "ffn_up")),
    "is swapped with `blk.0.attn_v.weight`": lambda it: swapped(it, *in_layers("attn_k", "attn_v")),
    "is swapped with `blk.0.ffn_norm.weight`": lambda it: swapped(it, *in_layers("attn_norm", "ffn_norm")),
    "is swapped with `blk.2.": lambda it: swapped(it, *two_layers(it)),
    "is transposed": transposed,
}


@pytest.mark.parametrize("kind", ["F16", "Q8_0", "Q4_0"])
def test_a_healthy_conversion_has_all_its_tensors_compared(source, weights, path, kind):
    report = tokcheck.compare(source, write_gguf(path, converted(weights), kind=kind))
    assert problems(report) == []
    assert report.to_dict()["pairs"][0]["tensors"] == {
        "total": len(weights),
        "compared": len(weights),
        "not_compared": [],
        "reason": None,
    }
    assert f"tensors: all {len(weights)} compared" in str(report)


@pytest.mark.parametrize("kind", ["F16", "Q4_0"])
@pytest.mark.parametrize("words", MISPLACED)
def test_misplaced_values_are_one_finding_and_are_moved_back(source, weights, path, output, words, kind):
    healthy = stored_tensors(write_gguf(path, converted(weights), kind=kind))
    report = tokcheck.compare(source, write_gguf(path, MISPLACED[words](converted(weights)), kind=kind))
    assert problems(report) == ERROR
    assert words in report.failing[0].message
    if (words, kind) == ("is transposed", "Q4_0"):
        assert report.failing[0].fix is None  # its blocks would have to be quantized again
    else:
        assert tokcheck.fix(path, reference=source, output=output, unsafe=True).ok
        assert stored_tensors(output) == healthy


def test_k_and_v_swapped_before_the_conversion(source, weights, path):
    pairs = [tuple(f"model.layers.{layer}.self_attn.{it}_proj.weight" for it in "kv") for layer in every_layer]
    report = tokcheck.compare(source, write_gguf(path, converted(swapped(weights, *pairs))))
    assert set(problems(report)) == set(ERROR)
    assert "holds the values of `model.layers.0.self_attn.v_proj.weight`" in str(report)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (np.zeros_like, "is all zeros"),
        (lambda it: it * np.float32(1.25), "is 1.25 times"),
        (lambda it: it[::-1].copy(), "differs from the reference's by 14"),
    ],
)
def test_one_damaged_matrix_in_any_layer(source, weights, path, change, words):
    tensors, name = converted(weights), "blk.3.ffn_down.weight"
    report = tokcheck.compare(source, write_gguf(path, tensors | {name: change(tensors[name])}, kind="Q8_0"))
    assert (problems(report), report.failing[0].location) == (ERROR, name)
    assert words in report.failing[0].message


def test_bfloat16_bytes_that_are_labelled_float16(source, weights, path):
    write_gguf(path, converted(weights), kind="F16")
    right = gguf.GGUFReader(write_gguf(path.with_name("bf16.gguf"), converted(weights), kind="BF16")).tensors
    for tensor, other in zip(gguf.GGUFReader(path, "r+").tensors, right, strict=True):
        tensor.data.view("u1")[:] = other.data.view("u1")
    (finding,) = tokcheck.compare(source, path).failing
    assert "holds BF16 bytes, and is labelled F16" in finding.message


def test_a_head_that_is_the_embedding(weights, path, tmp_path):
    own = weights | {OUTPUT: random_weights(1)[EMBEDDING]}
    write_gguf(path, converted(weights | {OUTPUT: weights[EMBEDDING]}))
    (finding,) = tokcheck.compare(write_folder(tmp_path / "untied", own), path).failing
    assert "`output.weight` holds the values of `token_embd.weight`" in finding.message
    assert tokcheck.compare(write_folder(tmp_path / "tied", weights), path).pairs[0].tensors.not_compared == ()


def mixture(weights, experts=12):
    draw, parts = np.random.default_rng(2), {"w1": "gate", "w2": "down", "w3": "up"}
    stacks = {(i, part): draw.normal(0, 0.2, (experts, 32, WIDTH)).astype("f4") for i in every_layer for part in parts}
    dense = {name: it for name, it in weights.items() if ".mlp." not in name}
    names = "model.layers.{}.block_sparse_moe.experts.{}.{}.weight"
    folder = dense | {names.format(i, e, part): it[e] for (i, part), it in stacks.items() for e in range(experts)}
    return folder, converted(dense) | {f"blk.{i}.ffn_{parts[part]}_exps.weight": it for (i, part), it in stacks.items()}


def test_experts_in_the_order_of_their_names(weights, path, output, tmp_path):
    folder, tensors = mixture(weights)
    source, only = write_folder(tmp_path / "moe", folder, "mixtral"), {"select": ["tensor-differs"]}
    healthy = stored_tensors(write_gguf(path, tensors, kind="Q8_0"))
    assert tokcheck.compare(source, path, **only).findings == ()
    order = sorted(range(12), key=str)
    write_gguf(path, {name: it[order] if it.ndim == 3 else it for name, it in tensors.items()}, kind="Q8_0")
    (finding,) = tokcheck.compare(source, path, **only).failing
    assert "as if they were sorted as text: expert 10 is in the place of expert 2" in finding.message
    tokcheck.fix(path, reference=source, output=output, unsafe=True, **only)
    assert stored_tensors(output) == healthy


def test_lost_biases(weights, path, tmp_path):
    biases = {f"model.layers.{i}.self_attn.q_proj.bias": weights["model.norm.weight"] + i for i in every_layer}
    source = write_folder(tmp_path / "qwen", weights | biases, "qwen2")
    plain = {"architecture": "qwen2", "q": np.array, "k": np.array}
    assert not found(
        tokcheck.compare(source, write_gguf(path, converted(weights | biases, **plain), "qwen2")), "tensor-lost"
    )
    finding = found(tokcheck.compare(source, write_gguf(path, converted(weights, **plain), "qwen2")), "tensor-lost")
    assert (finding.severity, finding.evidence["tensors"]) == ("error", list(biases))


def test_a_lost_tower_fails_a_folder_and_not_a_gguf(source, weights, path, tmp_path):
    seeing = write_folder(tmp_path / "seeing", weights | {"model.visual.merger.weight": weights[EMBEDDING]})
    assert problems(tokcheck.compare(seeing, source)) == [("tensor-lost", "error")]
    assert (
        "--mmproj"
        in found(report := tokcheck.compare(seeing, write_gguf(path, converted(weights))), "tensor-lost").help
    )
    assert problems(report) == []


@pytest.mark.parametrize("declared", [{}, {"quantization_config": {"quant_method": "awq"}}])
def test_rescaled_tensors_are_not_compared_and_are_no_fault(source, weights, tmp_path, declared):
    factors = np.random.default_rng(3).uniform(0.4, 2.5, WIDTH).astype("f4")
    rescaled = {name: it * factors for name, it in weights.items() if "gate_proj" in name or "up_proj" in name}
    rescaled |= {name: it / factors for name, it in weights.items() if "post_attention" in name}
    report = tokcheck.compare(source, write_folder(tmp_path / "awq", weights | rescaled, **declared))
    assert not found(report, "tensor-differs") and not found(report, "weights-differ")
    assert set(report.pairs[0].tensors.not_compared) == set(rescaled)


def test_a_tensor_that_cannot_be_named_is_counted_and_is_no_fault(source, weights, path):
    report = tokcheck.compare(source, write_gguf(path, converted(weights) | {"blk.0.new.weight": weights[EMBEDDING]}))
    assert report.pairs[0].tensors.not_compared == ("blk.0.new.weight",)
    assert not found(report, "tensor-differs")


def test_only_a_scan_reads_every_row(source, weights, path):
    tensors = converted(weights)
    tensors["token_embd.weight"][301] *= -1
    write_gguf(path, tensors)
    assert problems(tokcheck.compare(source, path)) == []
    assert tokcheck.compare(source, path, scan_weights=True, fail_on="warning").failing


@pytest.mark.parametrize("kind", ["F16", "Q8_0"])
def test_a_broken_download_is_found_alone_and_is_no_fine_tune(source, weights, path, kind):
    data = write_gguf(path, converted(weights), kind=kind).read_bytes()
    assert problems(tokcheck.check(path)) == []
    path.write_bytes(data[: len(data) * 4 // 5].ljust(len(data), b"\0"))
    assert problems(tokcheck.check(path)) == [("weights-zeroed", "error")]
    report = tokcheck.compare(source, path)
    assert (problems(report), found(report, "reference-not-source")) == (ERROR, None)


def test_zeros_by_design_pass(weights, path):
    tensors = converted(weights)
    tensors["token_embd.weight"][-64:] = 0
    tensors["blk.2.ffn_down.weight"][:] = tensors["blk.2.attn_output.weight"][:] = 0
    assert not found(tokcheck.check(write_gguf(path, tensors), scan_weights=True), "weights-zeroed")


def projector(path, width):
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type("mmproj")
    writer.add_uint32("clip.vision.projection_dim", width)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(("width", "expected"), [(WIDTH, []), (96, [("projector-mismatch", "error")])])
def test_a_projector_fits_its_model_and_its_source(source, weights, path, width, expected):
    beside = projector(path.with_name("mmproj.gguf"), width)
    assert problems(tokcheck.check(write_gguf(path, converted(weights)), beside)) == expected
    assert problems(tokcheck.compare(source, beside)) == expected


def test_an_mtp_block_that_is_counted_and_gone(weights, path, output):
    write_gguf(path, converted(weights))
    assert not found(tokcheck.check(path), "mtp-block-missing")
    rewrite_gguf(path, path, {"llama.block_count": LAYERS + 1, "llama.nextn_predict_layers": 1})
    assert found(tokcheck.check(path), "mtp-block-missing").severity == "warning"
    tokcheck.fix(path, output=output, unsafe=True)
    assert problems(tokcheck.check(output)) == []


@pytest.mark.parametrize(("model_type", "is_shifted"), [("qwen3_next", True), ("gemma", False)])
def test_mlx_norms_that_the_converter_would_shift_again(weights, tmp_path, model_type, is_shifted):
    classes = {"architectures": [{"qwen3_next": "Qwen3NextForCausalLM", "gemma": "GemmaForCausalLM"}[model_type]]}
    folder = write_folder(tmp_path / "mlx", weights, model_type, quantization={"group_size": 64, "bits": 4}, **classes)
    assert bool(found(tokcheck.check(folder), "converter-shifts-norms")) == is_shifted


@pytest.mark.parametrize(("activation", "expected"), [("swish", []), ("relu", [("setting-not-carried", "error")])])
def test_an_activation_that_no_gguf_can_hold(weights, path, tmp_path, activation, expected):
    source = write_folder(tmp_path / "other", weights, hidden_act=activation)
    assert problems(tokcheck.compare(source, write_gguf(path, converted(weights)))) == expected


def test_attention_in_a_layer_without_kv_heads(weights, path):
    rewrite_gguf(write_gguf(path, converted(weights)), path, {"llama.attention.head_count_kv": None})
    rewrite_gguf(path, path, {"llama.attention.head_count_kv": [0] * LAYERS})
    assert "head_count_kv" in found(tokcheck.check(path), "gguf-tensor-size-wrong").location


def test_fused_attention_that_is_still_interleaved(weights, path, output, tmp_path):
    """GPT-NeoX keeps each head's Q, K and V together, and llama.cpp wants all of Q first."""
    fused = np.random.default_rng(4).normal(0, 0.2, (3 * WIDTH, WIDTH)).astype("f4")
    names = {"architectures": ["GPTNeoXForCausalLM"]}
    source = write_folder(
        tmp_path / "neox", {"gpt_neox.layers.0.attention.query_key_value.weight": fused}, "gpt_neox", **names
    )
    right = fused.reshape(HEADS, 3, -1, WIDTH).swapaxes(0, 1).reshape(fused.shape)
    healthy, only = (
        stored_tensors(write_gguf(path, {"blk.0.attn_qkv.weight": right}, "gptneox")),
        {"select": ["tensor-differs"]},
    )
    assert tokcheck.compare(source, path, **only).ok
    write_gguf(path, {"blk.0.attn_qkv.weight": fused}, "gptneox")
    assert "still in the checkpoint's order" in tokcheck.compare(source, path, **only).failing[0].message
    tokcheck.fix(path, reference=source, output=output, unsafe=True, **only)
    assert stored_tensors(output) == healthy


@pytest.mark.parametrize(
    ("model_type", "name", "architecture", "config", "wrong", "right"),
    [
        ("gpt_oss", "GptOss", "gpt-oss", {"rope_theta": 15e4}, {"rope.freq_base": 1e4}, {"rope.freq_base": 15e4}),
        ("deepseek_v3", "DeepseekV3", "deepseek2", {}, {"expert_count": 256}, {"expert_gating_func": 2}),
    ],
)
def test_settings_that_a_converter_loses(weights, path, tmp_path, model_type, name, architecture, config, wrong, right):
    def locations(keys):
        write_gguf(path, converted(weights), architecture)
        rewrite_gguf(path, path, {f"{architecture}.{key}": value for key, value in keys.items()})
        findings = tokcheck.compare(source, path, select=["setting-not-carried"]).failing
        return {it.location for found in findings for it in (found, *found.consequences)}

    source = write_folder(tmp_path / "other", weights, model_type, architectures=[f"{name}ForCausalLM"], **config)
    assert locations(wrong) - locations(wrong | right) == {f"{architecture}.{key}" for key in right}


def test_a_rarer_architecture_under_another_name(weights, path, tmp_path):
    source = write_folder(tmp_path / "seed", weights, "seed_oss", architectures=["SeedOssForCausalLM"])
    assert not found(
        tokcheck.compare(source, write_gguf(path, converted(weights), "seed_oss")), "architecture-mismatch"
    )
    assert (
        found(tokcheck.compare(source, write_gguf(path, converted(weights))), "architecture-mismatch").severity
        == "warning"
    )
