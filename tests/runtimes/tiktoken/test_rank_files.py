"""tiktoken files and tekken.json, made from the BPE fixture. Its ids are in merge order, as theirs are."""

import base64
import json

import pytest

import tokcheck
from tests.support import FIXTURES, problems
from tokcheck.model.spelling import from_byte_level

DOCUMENT = json.loads((FIXTURES / "bpe/tokenizer.json").read_text(encoding="utf-8"))
ENCODED = [base64.b64encode(from_byte_level(text)).decode() for text in DOCUMENT["model"]["vocab"]]
LINES = [f"{text} {rank}\n" for rank, text in enumerate(ENCODED)]


def test_a_table_with_no_known_pattern_is_compared_but_not_run(tmp_path):
    (tmp_path / "tokenizer.model").write_text("".join(LINES))
    report = tokcheck.compare(tmp_path / "tokenizer.model", FIXTURES / "bpe-faulty.gguf")
    assert ("tokens-swapped", "error") in problems(report)
    assert report.pairs[0].verdict == "unknown"
    assert any("split pattern" in skip.reason for skip in report.skipped)
    assert tokcheck.compare(tmp_path / "tokenizer.model", FIXTURES / "bpe.gguf").ok


def test_a_cut_tiktoken_file_says_so(tmp_path):
    (tmp_path / "cut").write_text("".join(LINES[:300]) + ENCODED[300][:3])
    with pytest.raises(tokcheck.TokcheckError, match="truncated tiktoken file: line 301"):
        tokcheck.load(tmp_path / "cut")


def test_tekken_numbers_its_tokens_after_the_special_ones(tmp_path):
    config = {"pattern": r" ?\p{L}+|\s+|.", "default_vocab_size": 330, "default_num_special_tokens": 30}
    vocab = [{"rank": rank, "token_bytes": text} for rank, text in enumerate(ENCODED)]
    (tmp_path / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab}))
    tekken = tokcheck.load(tmp_path / "tekken.json")
    assert (len(tekken.tokens), tekken.tokens[29]) == (330, "<SPECIAL_29>")
    assert tekken.encode("[INST] boat") == [1, 3, 30 + DOCUMENT["model"]["vocab"]["Ġboat"]]
