"""`compare` on published tokenizers and their real conversions. The corpus's README says how each pair was measured."""

import json
import re
import subprocess
import sys

import pytest

import tokcheck
from tests.support import ROOT, problems


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


def warnings(report):
    return {finding.rule: finding for finding in report.findings if finding.severity == "warning"}


def limits(report):
    return {finding.rule for finding in report.findings if (finding.severity, finding.blame) == ("note", "runtime")}


def run_cli(*arguments):
    command = [sys.executable, "-c", "import sys, tokcheck.cli; sys.exit(tokcheck.cli.main())", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        ("hf/llama-2", "converted/llama-2.gguf"),
        ("hf/llama-2", "gguf/llama-spm.gguf"),
        ("hf/llama-2", "llama2c/tokenizer.model"),
        ("llama2c/tokenizer.model", "converted/llama-2.gguf"),
        ("hf/llama-2/tokenizer.json", "converted/llama-2.gguf"),
        ("hf/gemma-3", "converted/gemma-3.gguf"),
        ("hf/falcon", "gguf/falcon.gguf"),
    ],
)
def test_faithful_conversion_passes(corpus, reference, candidate):
    report = tokcheck.compare(corpus / reference, corpus / candidate)
    assert report.ok, problems(report)


@pytest.mark.parametrize(
    ("repo_id", "candidate"),
    [("openai-community/gpt2", "gguf/gpt-2.gguf"), ("google-bert/bert-base-uncased", "gguf/bert-bge.gguf")],
)
def test_hub_tokenizer_passes(corpus, hub_folder, repo_id, candidate):
    report = tokcheck.compare(hub_folder(repo_id), corpus / candidate)
    assert report.ok, problems(report)


@pytest.mark.parametrize("candidate", ["smollm2_f16", "smollm2_q4"])
def test_smollm2_passes_with_its_weights(request, smollm2, candidate):
    report = tokcheck.compare(smollm2, request.getfixturevalue(candidate))
    assert report.ok, problems(report)


def test_qwen_passes_with_nfc_as_the_runtimes_limit(corpus):
    report = tokcheck.compare(corpus / "hf/qwen3", corpus / "converted/qwen3.gguf")
    assert report.ok, problems(report)
    assert {"normalizer-mismatch", "stop-token-derived"} <= limits(report)  # The stop is the ordinary token </s>.


def test_mistral_passes_with_the_space_as_a_limit_and_a_warning_about_the_lfs_pointer(corpus):
    name = "mistral-7b-instruct-v0.3"
    report = tokcheck.compare(corpus / "hf" / name, corpus / "converted" / f"{name}.gguf")
    assert report.ok, problems(report)
    assert "space-after-special" in limits(report)
    assert "LFS" in warnings(report)["unreadable-file"].message


def test_llama3_fails_on_its_pre(corpus):
    report = tokcheck.compare(corpus / "hf/llama-3-8b", corpus / "converted/llama-3-8b.gguf")
    assert not report.ok
    (finding,) = [finding for finding in errors(report) if finding.blame == "candidate"]
    assert finding.rule == "pre-mismatch"
    assert "llama-bpe" in finding.help


def test_phi3_fails_on_the_added_bos(corpus):
    report = tokcheck.compare(corpus / "hf/phi-3-mini", corpus / "gguf/phi-3.gguf")
    assert not report.ok
    # The GGUF also holds an earlier template.
    assert "add-bos-mismatch" in [finding.rule for finding in errors(report)]


def test_damaged_llama2_fails_naming_the_tokens(corpus):
    report = tokcheck.compare(corpus / "hf/llama-2", corpus / "hf/llama-2-damaged")
    assert not report.ok
    shown = run_cli("compare", corpus / "hf/llama-2", corpus / "hf/llama-2-damaged")
    assert shown.returncode == 1
    vocab = json.loads((corpus / "hf/llama-2/tokenizer.json").read_bytes())["model"]["vocab"]
    damaged = [index for text, index in vocab.items() if "\xa0" in text]
    assert len(damaged) == 4
    assert [index for index in damaged if str(index) not in shown.stdout] == []


def test_unrelated_tokenizers_give_one_finding(corpus):
    report = tokcheck.compare(corpus / "hf/llama-2", corpus / "gguf/gpt-2.gguf")
    blamed = [(found.rule, found.severity) for found in report.findings if found.blame == "candidate"]
    assert blamed == [("unrelated-tokenizers", "error")]


@pytest.mark.parametrize(
    ("source", "size", "cause"),
    [
        (None, None, "no such|not found|not exist"),
        ("converted/llama-2.gguf", 0, "empty"),
        ("converted/llama-2.gguf", 300_000, "truncated|cut short|ends"),
        ("hf/llama-2/tokenizer.json", 300_000, "truncated|cut short|ends"),
        ("hf/llama-2/tokenizer.model", 300_000, "truncated|cut short|ends"),
        ("README.md", None, "not a|unknown|recogni"),
        ("hf/mistral-7b-instruct-v0.3/tokenizer.model", None, "LFS"),
    ],
)
def test_unusable_file_gives_one_line_and_status_2(corpus, tmp_path, source, size, cause):
    candidate = tmp_path / "candidate"
    if source:
        candidate.write_bytes((corpus / source).read_bytes()[:size])
    done = run_cli("compare", corpus / "converted/llama-2.gguf", candidate)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert re.search(cause, line.replace(str(candidate), ""), re.IGNORECASE), line
