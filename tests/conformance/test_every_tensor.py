"""The comparison of tensors, on the real converter's and quantizer's output."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tokcheck
from tests.conformance.altered_weights import to_mlx
from tests.conformance.conftest import cached, digest, require_modules, run
from tests.support import FIXTURES, ROOT

RULES = ["tensor-differs", "tensor-lost", "weights-differ", "weights-zeroed", "qk-row-order", "norm-offset"]


def named_in_the_docs(label):
    page = (ROOT / "docs/contributing/measurements.md").read_text("utf-8")
    return set(re.findall(r"`(\w+)`", re.search(rf"(?s)\*\*{label}\*\*.*?\n(?=- |\n)", page)[0]))


def test_a_tiny_model_of_every_shared_class_passes_with_all_its_tensors_compared(llama_source, tmp_path):
    require_modules("torch", "transformers", "mlx_lm")
    command = [sys.executable, "-m", "tests.conformance.every_network", llama_source, tmp_path / "found.json"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, capture_output=True)
    results = json.loads((tmp_path / "found.json").read_bytes())
    outcomes = [(name, outcome) for name, by_format in results.items() for outcome in by_format.values()]
    assert [(name, outcome["faults"]) for name, outcome in outcomes if outcome["faults"]] == []
    assert {name for name, outcome in outcomes if outcome["not_compared"]} == named_in_the_docs("Compared in part:")
    assert {name for name, it in results.items() if "gguf" not in it} == named_in_the_docs("Not built:")


def assert_quiet(source, candidate, **options):
    report = tokcheck.compare(source, candidate, select=RULES, fail_on="warning", **options)
    assert ([it.message for it in report.failing], report.pairs[0].tensors.not_compared) == ([], ())


@pytest.fixture(scope="module")
def importance(pythia_f16, old_llama_bin):
    command = [
        old_llama_bin / "llama-imatrix",
        "-m",
        pythia_f16,
        "-f",
        FIXTURES / "text.txt",
        "-c",
        "128",
        "--chunks",
        "2",
    ]
    return cached(Path("imatrix", digest([pythia_f16]), "imatrix.gguf"), lambda target: run(*command, "-o", target))


# Pythia's rows are long enough for every K-quant, and SmolLM2's are not.
@pytest.mark.parametrize("kind", ["Q2_K", "Q3_K_M", "Q4_0", "Q4_K_M", "Q5_K_M", "Q8_0"])
def test_no_healthy_quant_gets_a_warning(pythia, pythia_f16, quantize, kind):
    assert_quiet(pythia, quantize(pythia_f16, kind))


@pytest.mark.parametrize("kind", ["Q2_K", "Q4_K_M"])
def test_nor_with_an_importance_matrix_when_every_value_is_read(pythia, pythia_f16, quantize, importance, kind):
    assert_quiet(pythia, quantize(pythia_f16, kind, importance), scan_weights=True)


def test_nor_in_mlx_nor_against_another_quant(smollm2, smollm2_f16, smollm2_q4, quantize):
    assert_quiet(smollm2, to_mlx(smollm2, "-q"), scan_weights=True)
    assert_quiet(quantize(smollm2_f16, "Q8_0"), smollm2_q4)


@pytest.mark.parametrize("kind", ["Q2_K", "Q4_K_M"])
def test_a_quant_of_a_coarser_quant_is_named(pythia, pythia_f16, quantize, old_llama_bin, tmp_path, kind):
    run(old_llama_bin / "llama-quantize", "--allow-requantize", quantize(pythia_f16, kind), tmp_path / "q.gguf", "Q8_0")
    [finding] = tokcheck.compare(pythia, tmp_path / "q.gguf", select=RULES).findings
    assert (finding.rule, "fewer bits" in finding.message) == ("weights-differ", True)


def test_the_base_models_weights_are_another_checkpoint(hub_folder, smollm2_q4):
    report = tokcheck.compare(hub_folder("HuggingFaceTB/SmolLM2-135M", weights=True), smollm2_q4, select=RULES)
    assert [(it.rule, it.severity) for it in report.findings] == [("weights-differ", "warning")]
