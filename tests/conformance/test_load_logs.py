"""Logs as the real llama.cpp prints them."""

import subprocess

import pytest

import tokcheck
from tests.support import FIXTURES, problems, rewrite_gguf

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


REFUSED = {
    "architecture": ({"general.architecture": "next"}, "general.architecture"),
    "merges": ({"tokenizer.ggml.merges": None}, "tokenizer.ggml.merges"),
    "model": ({"tokenizer.ggml.model": "next"}, "tokenizer.ggml.model"),
    "pre": ({"tokenizer.ggml.pre": "next"}, "tokenizer.ggml.pre"),
    "key": ({"llama.context_length": None}, "llama.context_length"),
    "repeated": ({"tokenizer.ggml.tokens": lambda tokens: [tokens[1], *tokens[1:]]}, "tokenizer.ggml.tokens"),
    "tensor": ({}, "token_embd.weight"),  # the fixture is vocabulary-only
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_real_refusal_is_one_finding_at_its_cause(old_llama_bin, tmp_path, name):
    changes, location = REFUSED[name]
    gguf = rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "model.gguf", changes)
    # Most of the other programs log from a thread, and can exit before it has written the error.
    command = [old_llama_bin / "llama-simple", "-m", gguf, "a"]
    printed = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL).stderr
    (tmp_path / "log.txt").write_bytes(printed)
    assert [finding.location for finding in tokcheck.check(tmp_path / "log.txt").failing] == [location]
