"""The README's `export`, on every GGUF of the corpus. `make plain-corpus` runs it with `tokenizers` 1.x as well."""

import pytest
from tokenizers import Tokenizer

import tokcheck
from tests.conformance.conftest import run

GGUFS = ["falcon", "starcoder", "gpt-2", "deepseek-llm", "llama-spm", "mpt", "refact", "bert-bge"]
LOAD = "import sys, tokenizers; tokenizers.Tokenizer.from_file(sys.argv[1])"


def assert_exports(source, folder, older_python):
    report = tokcheck.export(source, "folder", folder)
    assert report.written, str(report)
    Tokenizer.from_file(str(folder / "tokenizer.json"))
    run(older_python, "-c", LOAD, folder / "tokenizer.json")


@pytest.mark.parametrize("name", GGUFS)
def test_corpus(corpus, name, tmp_path, transformers4_python):
    assert_exports(corpus / "gguf" / f"{name}.gguf", tmp_path / "out", transformers4_python)


def test_smollm2(hub_folder, tmp_path, transformers4_python):
    tokcheck.export(hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct"), "gguf", tmp_path / "m.gguf", inexact=True)
    assert_exports(tmp_path / "m.gguf", tmp_path / "out", transformers4_python)
