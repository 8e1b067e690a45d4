"""Logs as the real llama.cpp prints them."""

import subprocess

import pytest

import tokcheck
from tests.support import problems, rewrite_gguf

PLANTED = {
    "healthy": ({}, []),
    "eos": ({"tokenizer.ggml.eos_token_id": 28}, ["eos-mismatch"]),
    "pre": ({"tokenizer.ggml.pre": None}, ["pre-mismatch"]),
    "theta": ({"llama.rope.freq_base": 10000.0}, ["rope-theta-mismatch"]),
}


@pytest.mark.parametrize("name", PLANTED)
def test_the_log_shows_what_the_file_does(smollm2, smollm2_q4, old_llama_bin, tmp_path, name):
    changes, expected = PLANTED[name]
    gguf = rewrite_gguf(smollm2_q4, tmp_path / "model.gguf", changes)
    printed = subprocess.run([old_llama_bin / "llama-tokenize", "-m", gguf, "-p", "a"], capture_output=True).stderr
    (tmp_path / "log.txt").write_bytes(printed)
    for candidate in (gguf, tmp_path / "log.txt"):
        report = tokcheck.compare(smollm2, candidate)
        assert [rule for rule, severity in problems(report) if severity == "error"] == expected
