"""Rows against tokens, untrained rows, and the output matrix."""

import json

import numpy as np
import pytest

import tokcheck
from tests.compare.rules.weights.models import (
    EMBEDDING,
    OUTPUT,
    TOKENS,
    converted,
    found,
    random_weights,
    write_folder,
    write_gguf,
)
from tests.support import problems, read_gguf

EOS = TOKENS.index("</s>")


def swapped(items, one, other):
    items = items.copy()
    items[one], items[other] = np.array(items)[[other, one]].tolist()
    return items


@pytest.mark.parametrize(("start", "shift"), [(0, 1), (0, -1), (400, 2)])
def test_shifted_rows(source, weights, path, start, shift):
    weights[EMBEDDING][start:] = np.roll(weights[EMBEDDING][start:], shift, 0)
    report = tokcheck.compare(source, write_gguf(path, converted(weights), kind="Q4_0"))
    assert found(report, "embedding-shifted").evidence["shift"] == shift


def test_moving_tokens_is_safe_where_the_rows_stayed(source, weights, path):
    write_gguf(path, converted(weights), kind="Q4_0", tokens=swapped(TOKENS, 400, 500))
    assert found(tokcheck.compare(source, path), "tokens-swapped").fix == "safe"
    assert tokcheck.fix(path, reference=source, in_place=True).ok
    assert read_gguf(path)["tokenizer.ggml.tokens"] == TOKENS


def test_tokens_stay_where_their_rows_moved_too(source, weights, path):
    weights[EMBEDDING] = swapped(weights[EMBEDDING], 400, 500)
    before = write_gguf(path, converted(weights), tokens=swapped(TOKENS, 400, 500)).read_bytes()
    finding = found(tokcheck.compare(source, path), "tokens-swapped")
    assert finding.fix != "safe"
    assert "rows moved with the tokens" in finding.help
    tokcheck.fix(path, reference=source, in_place=True, unsafe=True)
    assert path.read_bytes() == before


def test_moving_tokens_is_unsafe_over_other_weights(source, path):
    write_gguf(path, converted(random_weights(1)), tokens=swapped(TOKENS, 400, 500))
    assert found(tokcheck.compare(source, path, base=True), "tokens-swapped").fix == "unsafe"
    assert found(tokcheck.compare(source, path), "tokens-swapped").fix is None


@pytest.mark.parametrize(
    ("row", "words"),
    [(lambda rows: 0, "zero"), (lambda rows: rows[0] * 1.001, "equal"), (lambda rows: rows.mean(0), "average")],
)
def test_an_untrained_turn_ender_is_a_warning(weights, tmp_path, row, words):
    weights[EMBEDDING][EOS] = row(weights[EMBEDDING])
    report = tokcheck.check(write_folder(tmp_path / "model", weights))
    assert problems(report) == [("token-untrained", "warning")]
    assert report.findings[0].evidence["ids"] == [EOS]
    assert words in report.findings[0].evidence["notes"][0]


def test_an_untrained_token_that_the_template_does_not_use_passes(weights, tmp_path):
    weights[EMBEDDING][TOKENS.index("<unk>")] = 0
    assert problems(tokcheck.check(write_folder(tmp_path / "model", weights))) == []


def test_tied_matrices_that_differ(weights, tmp_path, path):
    weights[OUTPUT] = weights[EMBEDDING].astype("f2")
    assert problems(tokcheck.check(write_folder(tmp_path / "same", weights, tie_word_embeddings=True))) == []
    weights[OUTPUT] = random_weights(1)[EMBEDDING]
    folder = write_folder(tmp_path / "apart", weights, tie_word_embeddings=True)
    assert problems(tokcheck.check(folder)) == [("tied-embeddings-differ", "warning")]
    assert problems(tokcheck.fix(folder, in_place=True, unsafe=True)) == []
    assert json.loads((folder / "config.json").read_text())["tie_word_embeddings"] is False


@pytest.mark.parametrize("is_a_copy", [True, False])
def test_a_lost_output_matrix_matters_unless_it_was_a_copy(weights, tmp_path, path, is_a_copy):
    source = write_folder(tmp_path / "source", weights | {OUTPUT: random_weights(int(not is_a_copy))[EMBEDDING]})
    report = tokcheck.compare(source, write_gguf(path, converted(weights)))
    assert (found(report, "output-matrix-lost") is None) == is_a_copy


@pytest.mark.parametrize("name", ["model.embed_out.weight", "a.name.from.next.year.weight"])
def test_an_output_matrix_under_another_name_is_not_lost(weights, tmp_path, name):
    output = random_weights(1)[EMBEDDING]
    source = write_folder(tmp_path / "source", weights | {OUTPUT: output})
    renamed = write_folder(tmp_path / "renamed", weights | {name: output}, tie_word_embeddings=False)
    assert found(tokcheck.compare(source, renamed), "output-matrix-lost") is None
