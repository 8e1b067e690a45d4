import pytest

from tests.support import FIXTURES, read_gguf
from tokcheck.compare.catalog import all_rules


@pytest.mark.parametrize(("name", "variants"), [("spm.gguf", ["This", "▁This"]), ("bpe.gguf", ["the", "Ġthe"])])
def test_a_token_is_listed_with_its_leading_space_variants(cli, name, variants):
    tokens = read_gguf(FIXTURES / name)["tokenizer.ggml.tokens"]
    expected = {text: tokens.index(text) for text in variants}
    for query in (variants[0], variants[1], " " + variants[0], expected[variants[1]]):
        found = cli("show", FIXTURES / name, "--token", query, "--format", "json").json["tokens"]
        assert expected.items() <= {token["text"]: token["id"] for token in found}.items()


@pytest.mark.parametrize("form", ["text", "json"])
@pytest.mark.parametrize(("query", "status"), [("the", 0), ("no such token", 1), ("999999", 1)])
def test_the_status_says_whether_a_token_was_found(cli, query, status, form):
    assert cli("show", FIXTURES / "bpe.gguf", "--token", query, "--format", form).status == status


def test_show_says_where_each_value_comes_from(cli):
    out = cli("show", FIXTURES / "bpe.gguf").out
    assert "`<|im_end|>`, id 636 (tokenizer.ggml.eos_token_id)" in out
    assert "`<|endoftext|>`, id 634 (by its name)" in out


def test_show_names_the_pre_that_fits_a_folder(cli):
    fit = cli("show", FIXTURES / "bpe", "--format", "json").json["pre_that_fits"]
    assert (fit["names"][0], fit["exact"]) == ("llama-bpe", True)


@pytest.mark.parametrize("rule", all_rules(), ids=lambda rule: rule.name)
def test_every_rule_explains_itself(cli, rule):
    out = cli("rules", rule.name).out
    assert all(f"\n{label}: " in out for label in ("Harm", "Example", "Fix"))


def test_a_misspelled_rule_gets_a_suggestion(cli):
    run = cli("rules", "eos-missmatch")
    assert run.status == 2
    assert "did you mean eos-mismatch?" in run.err
