"""The format in which `tokenizers` 1.x saves a tokenizer.json."""

import pytest
from tokenizers import Tokenizer

import tokcheck
from tests.support import FIXTURES, HAS_TOKENIZERS_1, copy_folder, problems

pytestmark = pytest.mark.skipif(not HAS_TOKENIZERS_1, reason="needs tokenizers 1.x, and so Python 3.11")


def saved_again(name, target):
    text = Tokenizer.from_file(str(FIXTURES / name / "tokenizer.json")).to_str()
    return copy_folder(FIXTURES / name, target, {"tokenizer.json": text})


@pytest.mark.parametrize("name", ["spm", "bpe", "unigram", "wordpiece"])
def test_a_file_saved_again_is_the_same_tokenizer(tmp_path, name):
    folder = saved_again(name, tmp_path / "model")
    report = tokcheck.compare(FIXTURES / name, folder)
    assert (problems(report), report.pairs[0].verdict) == ([("needs-tokenizers-1", "warning")], "equivalent")
    gguf = FIXTURES / f"{name}.gguf"
    assert problems(tokcheck.compare(folder, gguf)) == problems(tokcheck.compare(FIXTURES / name, gguf))
    assert problems(tokcheck.compare(Tokenizer.from_file(str(folder / "tokenizer.json")), FIXTURES / name)) == []


def test_a_lost_bos_is_put_back_in_that_format(tmp_path):
    lost = {"tokenizer.json": lambda document: document.update(post_processor=None)}
    folder = copy_folder(saved_again("bpe", tmp_path / "saved"), tmp_path / "model", lost)
    assert ("add-bos-mismatch", "error") in problems(tokcheck.compare(FIXTURES / "bpe", folder))
    assert tokcheck.fix(folder, reference=FIXTURES / "bpe", in_place=True).ok
    one, other = (Tokenizer.from_file(str(side / "tokenizer.json")).compile() for side in (FIXTURES / "bpe", folder))
    assert one.encode("the boat").ids == other.encode("the boat").ids
