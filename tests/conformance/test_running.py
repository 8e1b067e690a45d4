"""`compare --run` with the real libraries: healthy quants pass, and faults fail at the right layer."""

import json
import os
import sys

import pytest

import tokcheck
from scripts import tiny_networks
from tests.conformance import every_network
from tests.conformance.altered_weights import to_mlx, unpermute, with_gguf_tensor, with_tensors
from tests.conformance.conftest import run
from tests.conformance.real_llama_server import llama_server
from tests.conformance.tiny_models import tiny_gguf, tiny_model
from tests.support import copy_folder, rewrite_gguf
from tokcheck.report.html import render_html
from tokcheck.report.style import Style
from tokcheck.report.text import render_text

# Random weights of the usual size leave attention uniform, so that rope would hardly matter.
LIVELY = {"initializer_range": 0.2}
FAULTS = {
    "unpermuted": ("blk.13.attn_k.weight", lambda rows: unpermute(rows, 3)),
    "zeroed": ("blk.9.ffn_down.weight", lambda rows: 0),
}
NORMS_SHIFTED_ON_LOADING = """
import sys
if "with_mlx" in " ".join(sys.argv + sys.orig_argv):
    from mlx_lm.models import llama
    llama.Model.sanitize = lambda self, weights: {name: it + ("norm" in name) for name, it in weights.items()}
"""
LITTLE_MEMORY = """
import sys
if "with_transformers" in " ".join(sys.argv + sys.orig_argv):
    from tokcheck.running import memory
    memory.free_bytes = lambda: 1_000_000_000
"""
ILLEGAL_INSTRUCTION = """
import os, signal, sys
if "with_llamacpp" in " ".join(sys.argv + sys.orig_argv):
    import llama_cpp
    llama_cpp.llama_decode = lambda *_: os.kill(os.getpid(), signal.SIGILL)
"""


def run_of(report, path):
    assert not report.errors
    return next(pair.run for pair in report.pairs if pair.candidate == str(path))


def errors_of(report, path):
    found = (it for it in report.findings if it.path == str(path) and it.severity == "error")
    return [(it.rule, [effect.rule for effect in it.consequences]) for it in found]


@pytest.fixture(scope="module")
def release(smollm2, smollm2_f16, quantize, old_llama_bin, tmp_path_factory):
    """One run of SmolLM2 against all its candidates, by name."""
    folder = tmp_path_factory.mktemp("release")
    files = {"F16": smollm2_f16} | {kind: quantize(smollm2_f16, kind) for kind in ("Q8_0", "Q4_K_M", "Q2_K")}
    files["MLX"] = to_mlx(smollm2, "--quantize", "--q-bits", "4")
    for name, fault in FAULTS.items():
        files[name] = with_gguf_tensor(files["Q4_K_M"], folder / f"{name}.gguf", *fault)
    files["stopless"] = rewrite_gguf(
        files["Q4_K_M"],
        folder / "stopless.gguf",
        {
            "tokenizer.ggml.tokens": lambda tokens: [it.replace("<|im_end|>", "<|done|>") for it in tokens],
            "tokenizer.ggml.eos_token_id": 0,
        },
    )
    with llama_server(old_llama_bin, "-m", files["Q8_0"], "-c", 512) as files["server"]:
        return files, tokcheck.compare(smollm2, *files.values(), run=True)


def test_smollm2(release):
    """One test, so that parallel workers do not each run the release."""
    files, report = release
    for name in ("F16", "Q8_0", "Q4_K_M", "Q2_K", "MLX", "server"):
        result = run_of(report, files[name])
        assert (name, result.answer, errors_of(report, files[name])) == (name, "as expected", [])
        assert result.continuations[1].candidate_stops
    exact = run_of(report, files["F16"])
    assert exact.short.top_token_agreement > 0.99
    assert all(it.candidate == it.reference for it in exact.continuations)
    assert "Paris" in exact.continuations[1].reference
    assert run_of(report, files["server"]).short.divergence < 0.01
    for name, layer, cause in (("unpermuted", 13, "qk-row-order"), ("zeroed", 9, "tensor-differs")):
        assert run_of(report, files[name]).layer == layer
        assert errors_of(report, files[name]) == [(cause, ["outputs-differ"])]
    assert run_of(report, files["stopless"]).continuations[1].ignored_stop == 2
    assert "answer-never-stops" in json.dumps(errors_of(report, files["stopless"]))
    assert "same top token  outputs" in render_text(report, Style())
    assert render_html(report).count('class="departs"') == len(FAULTS)


def test_a_loader_that_adds_one_to_the_norms_again(tmp_path, monkeypatch):
    folder = tiny_model("llama", **LIVELY)
    converted = to_mlx(folder)
    (tmp_path / "sitecustomize.py").write_text(NORMS_SHIFTED_ON_LOADING)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    report = tokcheck.compare(folder, converted, run=True)
    [finding] = [it for it in report.findings if it.rule == "outputs-differ"]
    assert (finding.severity, finding.blame, finding.evidence["layer"]) == ("error", "runtime", 0)
    assert "the loader is at fault" in finding.evidence["notes"][-1]


def test_gemma_converted_as_llama(tmp_path):
    folder = tiny_model("gemma")
    relabel = {"config.json": lambda config: config.update(model_type="llama", architectures=["LlamaForCausalLM"])}
    healthy, faulty = tiny_gguf(folder), tiny_gguf(copy_folder(folder, tmp_path / "tiny", relabel))
    report = tokcheck.compare(folder, healthy, faulty, run=True)
    assert run_of(report, healthy).answer == "as expected"
    assert (run_of(report, faulty).answer, run_of(report, faulty).layer) == ("broken", 0)
    assert "outputs-differ" in dict(errors_of(report, faulty))["architecture-mismatch"]


def test_stale_longrope_factors_fail_only_in_a_long_run():
    def phi3(long_factor):
        rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": long_factor}
        return tiny_model(
            "phi3", original_max_position_embeddings=512, max_position_embeddings=4096, rope_parameters=rope, **LIVELY
        )

    folder = phi3([1.0 + i for i in range(8)])
    healthy, stale = tiny_gguf(folder), tiny_gguf(phi3([1.0 + i / 2 for i in range(8)]))
    report = tokcheck.compare(folder, healthy, stale, run_long=True)
    assert run_of(report, healthy).answer == "as expected"
    assert (run_of(report, stale).short.answer, run_of(report, stale).long.answer) == ("as expected", "broken")
    assert errors_of(report, stale) == [("rope-factors-mismatch", ["outputs-differ"])]


def test_minilms_pooling(hub_folder, convert, quantize, tmp_path):
    folder = hub_folder("sentence-transformers/all-MiniLM-L6-v2", weights=True)
    exact = convert(folder, "--outtype", "f16")
    small, wrong = quantize(exact, "Q4_0"), rewrite_gguf(exact, tmp_path / "cls.gguf", {"bert.pooling_type": 2})
    report = tokcheck.compare(folder, exact, small, wrong, run=True)
    assert [run_of(report, it).answer for it in (exact, small, wrong)] == ["as expected", "as expected", "broken"]
    assert run_of(report, wrong).matching_pooling == "cls"
    assert errors_of(report, wrong) == [("pooling-mismatch", ["outputs-differ"])]


def test_nan_and_a_file_that_does_not_load_are_findings_and_a_broken_reference_is_not(tmp_path):
    healthy = tiny_gguf(tiny_model("llama", **LIVELY))
    spoilt = with_gguf_tensor(healthy, tmp_path / "nan.gguf", "blk.1.ffn_up.weight", lambda rows: float("nan"))
    unloadable = rewrite_gguf(healthy, tmp_path / "odd.gguf", {"llama.block_count": 3})
    report = tokcheck.compare(healthy, spoilt, unloadable, run=True)
    assert (report.exit_status, run_of(report, spoilt).layer) == (1, 1)
    assert all("run-fails" in json.dumps(errors_of(report, it)) for it in (spoilt, unloadable))
    report = tokcheck.compare(spoilt, healthy, run=True)
    assert (report.exit_status, report.errors[0].path) == (2, str(spoilt))


def test_code_in_a_folder_is_never_run(tmp_path):
    source, marker = tiny_model("llama", **LIVELY), tmp_path / "ran"
    own_class = {"model_type": "own", "auto_map": {"AutoConfig": "own.C", "AutoModelForCausalLM": "own.M"}}
    folders = [
        with_tensors(source, tmp_path / "transformers", lambda name, tensor: tensor, **own_class),
        with_tensors(to_mlx(source), tmp_path / "mlx", lambda name, tensor: tensor, model_file="own.py"),
    ]
    for folder in folders:
        (folder / "own.py").write_text(f"open({str(marker)!r}, 'w')")
    report = tokcheck.compare(tiny_gguf(source), *folders, run=True)
    assert ["is never run" in it.message for it in report.errors] == [True, True]
    assert not marker.exists()


def test_an_illegal_instruction_names_the_file_and_keeps_the_static_report(tmp_path, monkeypatch):
    folder = tiny_model("llama")
    faulty = rewrite_gguf(tiny_gguf(folder), tmp_path / "m.gguf", {"llama.rope.freq_base": 5.0})
    (tmp_path / "sitecustomize.py").write_text(ILLEGAL_INSTRUCTION)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    report = tokcheck.compare(folder, faulty, run=True)
    [failure] = report.errors
    assert failure.path == str(faulty) and "this processor" in failure.message
    assert errors_of(report, faulty) == errors_of(tokcheck.compare(folder, faulty), faulty) != []


def test_pythia_is_exact_in_little_memory_and_its_quants_cannot_be_judged(
    pythia, pythia_f16, quantize, tmp_path, monkeypatch
):
    """Its logits lie far from zero. That overflows float16, and would let quantizing explain any divergence."""
    (tmp_path / "sitecustomize.py").write_text(LITTLE_MEMORY)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]]))
    files = pythia_f16, quantize(pythia_f16, "Q8_0")
    report = tokcheck.compare(pythia, *files, run=True)
    exact, quantized = (run_of(report, file) for file in files)
    assert (exact.answer, exact.reference_precision, quantized.answer) == ("as expected", "float32", "cannot judge")
    assert exact.short.divergence < 0.01
    assert "outputs-differ" in [skip.rule for skip in report.skipped if skip.path == str(files[1])]


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-360M-Instruct", "intfloat/e5-small-v2"])
def test_the_limits_hold_for_models_that_they_were_not_fitted_to(name, hub_folder, convert, quantize):
    source = hub_folder(name, weights=True)
    file = quantize(convert(source, "--outtype", "f16"), "Q4_0")
    assert run_of(tokcheck.compare(source, file, run=True), file).answer == "as expected"


def test_the_text_part_of_a_vision_model_is_run(tmp_path):
    options = tiny_networks.Options(has_free_width=False, has_biases=False, is_tied=False)
    tiny_networks.save_tiny(
        "Mistral3ForConditionalGeneration", every_network.SIZES, options, tmp_path / "a", every_network.noise
    )
    copy = copy_folder(tmp_path / "a", tmp_path / "b")
    assert run_of(tokcheck.compare(tmp_path / "a", copy, run=True), copy).answer == "as expected"


def test_two_coarse_layers_in_a_fine_quant_are_no_fault_of_the_loader(smollm2, smollm2_f16, old_llama_bin, tmp_path):
    file, coarse = tmp_path / "mixed.gguf", ["--tensor-type", r"blk\.1[45]\.=q4_0"]
    run(old_llama_bin / "llama-quantize", *coarse, smollm2_f16, file, "Q8_0")
    report = tokcheck.compare(smollm2, file, run=True)
    assert (run_of(report, file).answer, errors_of(report, file)) == ("as expected", [])
