"""A correct conversion prints a few lines, and at most one warning."""

import json

import pytest

import tokcheck
from tests.conformance.correct_pairs import CORRECT_PAIRS

PAIRS = [*CORRECT_PAIRS, ("llama2c/tokenizer.model", "llama2c/tokenizer.bin")]


def assert_quiet(report):
    lines = str(report).splitlines()
    assert len(lines) <= 8, str(report)
    assert lines[-1] in ("passed: no findings", "passed: 1 warning") or lines[-1].endswith("rules skipped")
    assert report.ok
    assert sum(finding.severity == "warning" for finding in report.findings) <= 1
    assert not any(line.startswith("  different") for line in lines)


@pytest.mark.parametrize(("reference", "candidate"), PAIRS)
def test_corpus(corpus, reference, candidate):
    assert_quiet(tokcheck.compare(corpus / reference, corpus / candidate))


@pytest.mark.parametrize(
    ("repo", "file"), [("openai-community/gpt2", "gpt-2"), ("google-bert/bert-base-uncased", "bert-bge")]
)
def test_hub(corpus, hub_folder, repo, file):
    assert_quiet(tokcheck.compare(hub_folder(repo), corpus / "gguf" / f"{file}.gguf"))


def test_smollm2_passes_even_on_warnings(smollm2, smollm2_q4):
    assert_quiet(tokcheck.compare(smollm2, smollm2_q4, fail_on="warning"))


@pytest.mark.parametrize("base", [False, True])
def test_saving_with_transformers_5_earns_one_warning(smollm2, tmp_path, base):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    saved = tmp_path / "saved"
    for kind in (AutoModelForCausalLM, AutoTokenizer):
        kind.from_pretrained(smollm2).save_pretrained(saved)
    report = tokcheck.compare(smollm2, saved, base=base)
    assert [finding.severity for finding in report.findings if finding.severity != "note"] == ["warning"]
    (tmp_path / "baseline.json").write_text(json.dumps(report.to_dict()))
    assert tokcheck.compare(smollm2, saved, base=base, baseline=tmp_path / "baseline.json", fail_on="warning").ok
