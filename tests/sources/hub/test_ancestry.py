import pytest

import tokcheck
from tests.sources.hub.server import REPO
from tests.support import FIXTURES, copy_folder, problems, read_gguf, rewrite_gguf
from tokcheck.api.ancestry import find_ancestor
from tokcheck.api.inputs import read
from tokcheck.model.errors import FileError

BASE, GOOD = FIXTURES / "bpe", FIXTURES / "bpe.gguf"
URL_KEY, TOKENS, TYPES = "general.base_model.0.repo_url", "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
CONTROL = [index for index, kind in enumerate(read_gguf(GOOD)[TYPES]) if kind == 3]


@pytest.fixture
def derived(tmp_path):
    def derived(changes=None, card=None):
        if card is not None:
            (tmp_path / "README.md").write_text(f"---\n{card}\n---\n# A model\n")
        return rewrite_gguf(GOOD, tmp_path / "model.gguf", changes or {})

    return derived


def renamed(index, text):
    return lambda tokens: [*tokens[:index], text, *tokens[index + 1 :]]


def test_the_metadata_outranks_the_card(derived):
    assert find_ancestor(read(derived({URL_KEY: "https://huggingface.co/a/b"}, "base_model: c/d"))) == "hf://a/b"


@pytest.mark.parametrize("card", ["base_model: c/d", "base_model:\n- c/d", "base_model: [c/d, hf.co/c/d]"])
def test_the_card_names_the_ancestor(derived, tmp_path, card):
    assert find_ancestor(read(derived(card=card))) == "hf://c/d"
    assert find_ancestor(read(copy_folder(BASE, tmp_path))) == "hf://c/d"


@pytest.mark.parametrize("name", ["/srv/model", "../model", "a/b/c", "http://127.0.0.1/a/b", "hf.co.test/a/b", "a/b@c"])
def test_a_file_can_name_only_a_repository(derived, name):
    with pytest.raises(FileError, match="not a repository on the Hub"):
        find_ancestor(read(derived({URL_KEY: name}, f"base_model: {name}")))


@pytest.mark.parametrize(
    ("card", "cause"),
    [(None, "does not name"), ("base_model: 3", "does not name"), ("base_model: [a/b, c/d]", "several"), ("[", "YAML")],
)
def test_no_single_ancestor(derived, card, cause):
    with pytest.raises(FileError, match=cause):
        find_ancestor(read(derived(card=card)))


def test_a_remote_quant_is_held_to_the_base_in_its_card(hub, python, derived, tmp_path):
    hub.publish(BASE)
    hub.publish({"q/m.gguf": derived(card=f"base_model: {REPO}"), "README.md": tmp_path / "README.md"}, "fan/quants")
    copy_folder(FIXTURES / "spm", tmp_path / REPO)  # a folder of the same name is not what the card means
    run = python("-m", "tokcheck", "compare", "--base", "hf://fan/quants/q/m.gguf", "--format", "json")
    assert (run.status, run.json["pairs"][0]["reference"]) == (0, f"hf://{REPO}")


@pytest.mark.parametrize(
    ("changes", "is_addition"),
    [
        ({TOKENS: lambda tokens: [*tokens, "<|tool|>"], TYPES: lambda types: [*types, 3]}, True),
        ({TOKENS: lambda tokens: [*tokens, "<plan>"], TYPES: lambda types: [*types, 4]}, True),
        ({TOKENS: renamed(CONTROL[1], "<|other|>")}, True),
        ({"tokenizer.ggml.eos_token_id": lambda old: next(index for index in CONTROL if index != old)}, False),
        ({"tokenizer.chat_template": lambda old: "Be kind. " + old}, True),
    ],
)
def test_a_descendant_may_drift(derived, changes, is_addition):
    model = derived(changes)
    drift = tokcheck.compare(BASE, model, base=True)
    paired = {rule for rule, _ in problems(tokcheck.compare(BASE, model))} - {"stop-token-derived"}
    own = set(problems(tokcheck.check(model)))
    assert paired
    assert {severity for _, severity in set(problems(drift)) - own} == (set() if is_addition else {"warning"})


@pytest.mark.parametrize(
    "changes",
    [
        {TOKENS: renamed(300, "zzqq")},
        {TOKENS: lambda tokens: [*tokens[:300], tokens[301], tokens[300], *tokens[302:]]},
        {TYPES: renamed(300, 3)},
        {TOKENS: renamed(300, "<|tool|>"), TYPES: renamed(300, 3)},
        {"tokenizer.ggml.merges": lambda merges: merges[:20]},
    ],
)
def test_ordinary_tokens_may_not(derived, changes):
    assert "error" in dict(problems(tokcheck.compare(BASE, derived(changes), base=True))).values()


def test_what_is_copied_from_an_ancestor_is_unsafe(derived):
    model = derived({"tokenizer.chat_template": None})
    assert tokcheck.fix(model, reference=BASE).edits
    assert not tokcheck.fix(model, reference=BASE, base=True).edits
    assert tokcheck.fix(model, reference=BASE, base=True, unsafe=True).edits


def test_a_reserved_id_may_be_taken(derived, tmp_path):
    def appended(text, kind):
        return {TOKENS: lambda tokens: [*tokens, text], TYPES: lambda types: [*types, kind]}

    base = rewrite_gguf(GOOD, tmp_path / "base.gguf", appended("<unused0>", 1))
    report = tokcheck.compare(base, derived(appended("<|tool|>", 3)), base=True)
    assert {finding.severity for finding in report.findings} == {"note"}
