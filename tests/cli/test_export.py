import json
import os

import pytest
import sentencepiece

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, rewrite_gguf
from tokcheck.cli import main

TEXT = "the boat is in the harbour, 1234 é"


def export(source, target, output, *flags):
    return main(["export", str(source), "--to", target, "-o", str(output), *flags])


@pytest.mark.parametrize("base", ["bpe", "spm", "unigram"])
def test_a_gguf_becomes_a_folder_that_passes_against_it(tmp_path, base):
    source, output = FIXTURES / f"{base}.gguf", tmp_path / "out"
    # `tokenizers` runs a character map and breaks ties unlike llama.cpp.
    assert export(source, "folder", output, *(["--inexact"] if base == "unigram" else [])) == 0
    assert tokcheck.compare(source, output).ok
    original, exported = tokcheck.load(source), tokcheck.load(output)
    assert (exported.chat_templates, set(exported.stop_ids)) == (original.chat_templates, set(original.stop_ids))


def test_what_a_format_never_holds_is_a_notice(tmp_path):
    report = tokcheck.export(FIXTURES / "spm.gguf", "tokenizer.model", tmp_path / "out")
    assert report.exact
    assert "chat template" in report.notices[0]
    made, original = (str(path) for path in (tmp_path / "out", FIXTURES / "spm/tokenizer.model"))
    load = sentencepiece.SentencePieceProcessor
    assert load(model_file=made).encode(TEXT) == load(model_file=original).encode(TEXT)


def test_a_refusal_shows_a_true_difference_and_keeps_the_old_output(tmp_path, capsys):
    output = tmp_path / "out"
    old = (FIXTURES / "spm/tokenizer.model").read_bytes()
    output.write_bytes(old)
    assert export(FIXTURES / "bpe", "tokenizer.model", output, "--format", "json") == 1
    example = json.loads(capsys.readouterr().out)["findings"][0]["evidence"]["counterexample"]
    assert (output.read_bytes(), os.listdir(tmp_path)) == (old, ["out"])
    assert export(FIXTURES / "bpe", "tokenizer.model", output, "--inexact") == 0
    assert "not exact" in capsys.readouterr().out
    ids = sentencepiece.SentencePieceProcessor(model_file=str(output)).encode(example["text"])
    assert ids == example["candidate"]["ids"] != example["reference"]["ids"]


def test_a_source_with_an_error_is_said_to_have_it(tmp_path):
    source = rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "m.gguf", {"tokenizer.ggml.pre": None})
    report = tokcheck.export(source, "folder", tmp_path / "out")
    assert (report.ok, problems(report)) == (True, [("pre-missing", "warning")])


def test_no_file_of_the_source_and_no_full_folder_is_replaced(tmp_path):
    source = copy_folder(FIXTURES / "spm", tmp_path / "model", {"tokenizer.model": None})
    full = copy_folder(FIXTURES / "bpe", tmp_path / "full")
    for target, output in (("tokenizer.json", source / "tokenizer.json"), ("folder", source), ("folder", full)):
        assert export(source, target, output) == 2
    assert (full / "tokenizer.json").read_bytes() == (FIXTURES / "bpe/tokenizer.json").read_bytes()
    assert export(source, "tokenizer.model", source / "tokenizer.model") == 0


def test_a_source_that_does_not_load_is_an_error(tmp_path):
    source = rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "m.gguf", {"tokenizer.ggml.merges": None})
    with pytest.raises(tokcheck.TokcheckError, match="cannot be exported"):
        tokcheck.export(source, "folder", tmp_path / "out")
