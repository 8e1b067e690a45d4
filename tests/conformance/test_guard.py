"""llama.cpp's own converter under `tokcheck guard`, and a live transformers tokenizer."""

import json
import subprocess
import sys

from transformers import AutoTokenizer

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, read_gguf


def guarded(llama_source, folder, output, *flags, converter_flags=()):
    converter = [llama_source / "convert_hf_to_gguf.py", folder, "--outfile", output, *converter_flags]
    command = [
        sys.executable,
        "-m",
        "tokcheck",
        "guard",
        "--format",
        "json",
        "--from",
        folder,
        *flags,
        "--",
        *converter,
    ]
    run = subprocess.run(command, capture_output=True, text=True)
    return run.returncode, json.loads(run.stdout)


def test_the_converter_is_stopped_on_llama_3(llama_source, corpus, tmp_path):
    output = tmp_path / "llama-3.gguf"
    status, report = guarded(llama_source, corpus / "hf/llama-3-8b", output, converter_flags=["--vocab-only"])
    assert status == 1
    assert "pre-mismatch" in [finding["rule"] for finding in report["findings"] if finding["severity"] == "error"]
    assert not output.exists()


def test_the_converter_passes_on_smollm2(llama_source, smollm2, tmp_path):
    status, report = guarded(llama_source, smollm2, tmp_path / "smollm2.gguf")
    assert (status, report["ok"]) == (0, True)
    assert tokcheck.compare(smollm2, tmp_path / "smollm2.gguf").ok


def test_a_transformers_tokenizer_is_judged_as_it_is_in_memory():
    tokenizer = AutoTokenizer.from_pretrained(FIXTURES / "bpe")
    assert tokcheck.compare(tokenizer, FIXTURES / "bpe.gguf").ok
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|tool|>"]})
    assert ("special-token-missing", "error") in problems(tokcheck.compare(tokenizer, FIXTURES / "bpe.gguf"))


def test_a_fine_tune_that_transformers_saved_again_settles_at_once(llama_source, smollm2, tmp_path):
    """Its tokenizer.json has lost the step that splits digits, so `gpt-2` fits it and `smollm` its base."""
    tune, output = copy_folder(smollm2, tmp_path / "tune"), tmp_path / "tune.gguf"
    AutoTokenizer.from_pretrained(smollm2).save_pretrained(tune)
    status, _ = guarded(llama_source, tune, output, "--fix", converter_flags=["--vocab-only"])
    assert (status, read_gguf(output)["tokenizer.ggml.pre"]) == (0, "smollm")
    for options in ({}, {"reference": tune}, {"reference": smollm2, "base": True}):
        assert tokcheck.fix(output, unsafe=True, **options).edits == ()
