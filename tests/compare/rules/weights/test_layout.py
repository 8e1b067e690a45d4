"""Q/K order and norm offsets, and their repairs."""

import gguf
import numpy as np
import pytest

import tokcheck
from tests.compare.rules.weights.models import (
    HEADS,
    KV_HEADS,
    KV_WIDTH,
    LAYERS,
    converted,
    found,
    permute,
    random_weights,
    stored_tensors,
    write_folder,
    write_gguf,
)
from tests.support import FIXTURES, problems, rewrite_gguf

ORDERS = {
    "not permuted": {"q": np.array, "k": np.array},
    "twice": {"q": lambda m: permute(permute(m, HEADS), HEADS), "k": lambda m: permute(permute(m, KV_HEADS), KV_HEADS)},
    "wrong head count": {"k": lambda m: permute(m, HEADS)},
    "wrong head count ": {"q": lambda m: permute(m, KV_HEADS)},
}


def skipped(report):
    return {skip.rule: skip.reason for skip in report.skipped}


@pytest.mark.parametrize("kind", ["F32", "BF16", "Q8_0", "Q4_0"])
def test_a_correct_conversion_passes(source, weights, path, kind):
    report = tokcheck.compare(source, write_gguf(path, converted(weights), kind=kind))
    assert (problems(report), skipped(report), found(report, "weights-differ")) == ([], {}, None)


@pytest.mark.parametrize("kind", ["F16", "Q4_0"])
@pytest.mark.parametrize("cause", ORDERS)
def test_each_wrong_order_is_named_and_repaired(source, weights, path, output, cause, kind):
    healthy = stored_tensors(write_gguf(path, converted(weights), kind=kind))
    write_gguf(path, converted(weights, **ORDERS[cause]), kind=kind)
    report = tokcheck.compare(source, path)
    assert problems(report) == [("qk-row-order", "error")]
    assert list(report.findings[0].evidence["causes"]) == [cause.strip()]
    assert tokcheck.fix(path, reference=source, output=output, unsafe=True).ok
    assert stored_tensors(output) == healthy


def test_the_order_is_judged_against_another_gguf_and_from_a_gguf_back(source, weights, path, tmp_path):
    healthy = write_gguf(tmp_path / "healthy.gguf", converted(weights))
    write_gguf(path, converted(weights, **ORDERS["twice"]))
    assert "twice" in found(tokcheck.compare(healthy, path), "qk-row-order").message
    assert not found(tokcheck.compare(healthy, source), "qk-row-order")


def test_a_repair_leaves_healthy_layers_alone_and_takes_biases_along(weights, path, output, tmp_path):
    weights |= {f"model.layers.{i}.self_attn.k_proj.bias": np.arange(KV_WIDTH, dtype="f4") for i in range(LAYERS)}
    source, right = write_folder(tmp_path / "biased", weights), converted(weights)
    healthy = stored_tensors(write_gguf(path, right))
    spared = {name: right[name] for name in ("blk.1.attn_k.weight", "blk.1.attn_k.bias", "blk.3.attn_k.bias")}
    write_gguf(path, converted(weights, k=np.array) | spared)
    tokcheck.fix(path, reference=source, output=output, unsafe=True)
    assert stored_tensors(output) == healthy


def test_a_split_gguf_is_repaired_in_every_part(source, weights, path, output, tmp_path):
    healthy = stored_tensors(write_gguf(tmp_path / "healthy.gguf", converted(weights)))
    write_gguf(path, converted(weights, q=np.array, norm=1), split_max_tensors=20)
    assert tokcheck.fix(min(tmp_path.glob("model-*")), reference=source, output=output, unsafe=True).ok
    assert stored_tensors(*output.iterdir()) == healthy


def test_tensors_are_rewritten_only_when_unsafe_and_to_a_new_file(source, weights, path, output):
    write_gguf(path, converted(weights, q=np.array))
    before = stored_tensors(rewrite_gguf(path, path, {"tokenizer.ggml.add_bos_token": False}))
    assert not tokcheck.fix(path, reference=source, output=output).ok
    report = tokcheck.fix(path, reference=source, in_place=True, unsafe=True)
    assert stored_tensors(output) == stored_tensors(path) == before
    assert [edit.location for edit in report.edits] == ["tokenizer.ggml.add_bos_token"]
    assert problems(report) == [("qk-row-order", "error")]
    assert "need -o" in report.notices[-1]


@pytest.mark.parametrize(("added", "words"), [(0, "1 too low"), (2, "1 too high")])
def test_gemmas_norms_need_exactly_one(weights, path, output, tmp_path, added, words):
    source = write_folder(tmp_path / "gemma", weights, "gemma")
    write_gguf(path, converted(weights, "gemma", np.array, np.array, norm=1), "gemma")
    healthy = stored_tensors(path)
    assert not found(tokcheck.compare(source, path), "norm-offset")
    write_gguf(path, converted(weights, "gemma", np.array, np.array, norm=added), "gemma")
    assert words in found(tokcheck.compare(source, path), "norm-offset").message
    tokcheck.fix(path, reference=source, output=output, unsafe=True)
    assert stored_tensors(output) == healthy


def test_norms_are_repaired_in_a_folder(source, weights, output, tmp_path):
    spoilt = write_folder(tmp_path / "spoilt", {name: w + ("norm" in name) for name, w in weights.items()})
    assert tokcheck.fix(spoilt, reference=source, output=output, unsafe=True).ok
    assert (output / "model.safetensors").read_bytes() == (source / "model.safetensors").read_bytes()


@pytest.mark.parametrize("distance", [0.2, 10])
def test_other_weights_are_a_warning_unless_the_reference_is_a_base(source, weights, path, distance):
    tuned = {name: weights[name] + distance * step for name, step in random_weights(1).items()}
    report = tokcheck.compare(source, write_gguf(path, converted(tuned)))
    assert problems(report) == [("weights-differ", "warning")]
    assert found(tokcheck.compare(source, path, base=True), "weights-differ").severity == "note"
    assert ("qk-row-order" in skipped(report)) == (distance > 1)


def test_an_unknown_architecture_is_skipped(weights, path, tmp_path):
    source = write_folder(tmp_path / "new", weights, "brand_new")
    report = tokcheck.compare(source, write_gguf(path, converted(weights, q=np.array, norm=1)))
    assert "brand_new" in skipped(report)["qk-row-order"]
    assert "brand_new" in skipped(report)["norm-offset"]


def test_weights_on_one_side_are_a_skip_and_on_neither_nothing(source):
    reasons = skipped(tokcheck.compare(source, FIXTURES / "spm.gguf"))
    assert reasons["qk-row-order"] == reasons["embedding-shifted"] == "the candidate has no weights to compare"
    assert "qk-row-order" not in skipped(tokcheck.compare(FIXTURES / "spm", FIXTURES / "spm.gguf"))


def test_a_file_cut_short_is_skipped(source, weights, path):
    path.write_bytes(write_gguf(path, converted(weights)).read_bytes()[:200_000])
    assert skipped(tokcheck.compare(source, path))["qk-row-order"] == "the tensor data is cut short"


@pytest.mark.parametrize("kind", ["F16", "Q8_0"])
@pytest.mark.parametrize("distance", [0, 0.3])
def test_a_file_made_from_a_coarser_quant_is_no_fine_tune(source, weights, path, kind, distance):
    coarse = gguf.GGMLQuantizationType.Q4_0
    tuned = converted({name: weights[name] + distance * step for name, step in random_weights(1).items()})
    rounded = {n: gguf.dequantize(gguf.quantize(w, coarse), coarse) if w.ndim > 1 else w for n, w in tuned.items()}
    report = tokcheck.compare(source, write_gguf(path, rounded, kind=kind))
    assert problems(report) == [("weights-differ", "warning")]
    assert ("fewer bits" in found(report, "weights-differ").message) == (distance == 0)
    assert (found(report, "reference-not-source") is None) == (distance == 0)
