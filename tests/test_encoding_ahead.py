"""A child process may start on texts before they are asked for."""

import pytest

from tests.support import FIXTURES, copy_folder
from tokcheck.api.inputs import open_model
from tokcheck.model.errors import RunawayError

TEXTS = ["The ferry leaves", "at dawn §"]


def test_an_answer_goes_only_to_the_request_that_it_was_made_for():
    bpe, spm = open_model(FIXTURES / "bpe"), open_model(FIXTURES / "spm")
    expected = [open_model(FIXTURES / f"{name}.gguf").encode_many(TEXTS) for name in ("bpe", "spm")]
    bpe.prepare(TEXTS)
    assert spm.encode_many(TEXTS) == expected[1]
    assert bpe.engine.encode_many(TEXTS[:1], False) == expected[0][:1]
    assert bpe.encode_many(TEXTS) == expected[0]


def test_texts_that_end_the_child_are_blamed_on_their_own_tokenizer(tmp_path):
    growing = [{"type": "Replace", "pattern": {"String": "§"}, "content": "§" * 1000}] * 4
    change = {"tokenizer.json": lambda old: old.update(normalizer={"type": "Sequence", "normalizers": growing})}
    healthy, faulty = open_model(FIXTURES / "bpe"), open_model(copy_folder(FIXTURES / "bpe", tmp_path, change))
    assert healthy.obstacle is faulty.obstacle is None
    faulty.prepare(TEXTS)
    assert healthy.encode_many(TEXTS) == open_model(FIXTURES / "bpe.gguf").encode_many(TEXTS)
    with pytest.raises(RunawayError):
        faulty.encode_many(TEXTS)
