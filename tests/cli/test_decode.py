import pytest
import sentencepiece

import tokcheck
from tests.support import FIXTURES

TEXT = "This is the boat's 3333rd trip to Île 🚢.\n"
IDS = sentencepiece.SentencePieceProcessor(str(FIXTURES / "spm/tokenizer.model")).encode(TEXT)


@pytest.mark.parametrize("name", ["spm", "spm.gguf", "spm/tokenizer.json", "spm/tokenizer.model"])
def test_sentencepieces_ids_give_its_text_back(name):
    tokenizer = tokcheck.load(FIXTURES / name)
    assert tokenizer.decode([*IDS, 2]) == TEXT + "</s>"
    assert tokenizer.decode(iter([*IDS, 2]), skip_special=True) == TEXT
    assert tokenizer.decode([]) == ""


@pytest.mark.parametrize("form", ["{}", "tensor([{}], device='cuda:0')", "{{'input_ids': {}}}"])
def test_ids_as_people_paste_them(cli, form):
    run = cli("decode", FIXTURES / "spm", "--ids", form.format(IDS), "--format", "json")
    assert (run.status, run.json["results"][0]["text"], run.json["results"][0]["ids"]) == (0, TEXT, IDS)


def test_several_paths_side_by_side(cli):
    run = cli("decode", FIXTURES / "bpe", FIXTURES / "spm", "--ids", "300 301,302")
    assert (run.status, run.out.splitlines()[-1]) == (0, "the texts differ")


@pytest.mark.parametrize(
    ("ids", "words"), [("1,704", "0 to 703"), ("[-100]", "label"), ("1,x", "`x`"), ("[1] [2]", "one")]
)
def test_wrong_ids(cli, ids, words):
    run = cli("decode", FIXTURES / "spm", "--ids", ids)
    assert run.status == 2
    assert words in run.err


@pytest.mark.parametrize("ids", ["12", [1.5], [[1]], 3])
def test_the_library_takes_only_integers(ids):
    with pytest.raises(tokcheck.TokcheckError, match="integers"):
        tokcheck.load(FIXTURES / "spm.gguf").decode(ids)
