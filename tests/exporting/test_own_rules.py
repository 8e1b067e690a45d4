"""A rule that only this tokenizer has is tried, in `export` and in `compare`."""

import json
import shutil
from unittest.mock import ANY

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, problems
from tokcheck.compare.probes.regex_samples import match_ends, regex_samples
from tokcheck.knowledge.tiktoken import CL100K_PATTERN, O200K_PATTERN


def with_steps(tmp_path, normalizer=None, splitter=None, added=None, source="bpe"):
    document = json.loads((FIXTURES / source / "tokenizer.json").read_bytes())
    document["normalizer"] = normalizer or document["normalizer"]
    if splitter:
        document["pre_tokenizer"]["pretokenizers"].insert(0, splitter)
    if added:
        last = document["added_tokens"][-1]
        document["added_tokens"].append(last | {"id": last["id"] + 1, "content": added, "special": False})
    return copy_folder(FIXTURES / source, tmp_path / "source", {"tokenizer.json": json.dumps(document)})


def replace(kind, pattern):
    return {"normalizer": {"type": "Replace", "pattern": {kind: pattern}, "content": "е"}}


def split(kind, pattern):
    return {"splitter": {"type": "Split", "pattern": {kind: pattern}, "behavior": "Isolated", "invert": False}}


ODD = [
    replace("String", "ё"),
    replace("Regex", r"(?<=qz)x{3}\p{Cyrillic}"),
    replace("Regex", r"[\x{2800}-\x{28ff}]+"),
    split("String", "qzt"),
    split("Regex", r"zq+(?=he)t?|wxt"),
]


def differences(report):
    return [it for it in report.findings if it.rule == "export-differs"]


@pytest.mark.parametrize("odd", ODD, ids=str)
def test_a_step_that_a_gguf_lacks_is_a_difference(tmp_path, odd):
    source = with_steps(tmp_path, **odd)
    [finding] = differences(tokcheck.export(source, "gguf", tmp_path / "m.gguf", inexact=True))
    assert "format cannot hold" in finding.message
    assert f"step {next(iter(odd.values()))['type']} of" in finding.evidence["notes"][0]
    assert tokcheck.compare(source, tmp_path / "m.gguf").pairs[0].verdict == "different"


def test_a_step_that_changes_nothing_is_none(tmp_path):
    source = with_steps(tmp_path, normalizer={"type": "Replace", "pattern": {"String": "ё"}, "content": "ё"})
    assert tokcheck.export(source, "gguf", tmp_path / "m.gguf").exact


def test_a_pattern_that_cannot_be_tried_is_not_called_carried(tmp_path):
    source = with_steps(tmp_path, **replace("Regex", r"(?=.{40}$)(?=.*qq)(?=.*zz)^w"))
    [finding] = differences(tokcheck.export(source, "gguf", tmp_path / "m.gguf"))
    assert "could make no text" in finding.message
    assert "cannot hold" not in finding.message
    assert tokcheck.export(source, "tokenizer.json", tmp_path / "copy.json").exact


def test_everything_that_is_lost_is_named(tmp_path):
    source = with_steps(tmp_path, **replace("String", "ё"), added="    ")
    [finding] = differences(tokcheck.export(source, "tiktoken", tmp_path / "ranks", inexact=True))
    assert ["`    `" in finding.evidence["notes"][0], "`ё`" in finding.evidence["notes"][1]] == [True, True]


def sentencepiece_with(tmp_path, option):
    from sentencepiece import SentencePieceTrainer

    (tmp_path / "rules.tsv").write_text("71 7A\t62\n")  # `qz` becomes `b`
    with (tmp_path / "tokenizer.model").open("wb") as model:
        SentencePieceTrainer.train(
            sentence_iterator=iter(["the boat is in the harbour", "a quiz on the quay"]),
            model_writer=model,
            **{"normalization_rule_name": "identity", option: str(tmp_path / "rules.tsv")},
            model_type="bpe",
            vocab_size=290,
            byte_fallback=True,
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
    return tmp_path / "tokenizer.model"


@pytest.mark.parametrize("option", ["normalization_rule_tsv", "denormalization_rule_tsv"])
def test_sentencepieces_own_rules_are_tried(tmp_path, option):
    source = sentencepiece_with(tmp_path, option)
    [finding] = differences(tokcheck.export(source, "gguf", tmp_path / "m.gguf"))
    assert "`qz`" in finding.message
    assert tokcheck.export(source, "tokenizer.model", tmp_path / "copy.model").exact


@pytest.mark.parametrize(
    ("name", "setting"), [("bpe", {"split_special_tokens": True}), ("wordpiece", {"do_lower_case": False})]
)
def test_a_folders_settings_are_carried_to_a_folder(tmp_path, name, setting):
    config = json.loads((FIXTURES / name / "tokenizer_config.json").read_bytes()) | setting
    source = copy_folder(FIXTURES / name, tmp_path / "source", {"tokenizer_config.json": json.dumps(config)})
    assert tokcheck.export(source, "folder", tmp_path / "out").exact
    assert ("class-setting-mismatch", "error") not in problems(tokcheck.compare(source, tmp_path / "out"))
    assert json.loads((tmp_path / "out/tokenizer_config.json").read_bytes()).items() >= setting.items()


def test_a_gguf_without_an_eos_is_said_to_have_none(tmp_path):
    shutil.copy(FIXTURES / "bpe/tokenizer.json", tmp_path)
    reports = [
        tokcheck.export(it, "gguf", tmp_path / "m.gguf") for it in (tmp_path / "tokenizer.json", FIXTURES / "bpe")
    ]
    assert [any("no EOS" in notice for notice in it.notices) for it in reports] == [True, False]


@pytest.mark.parametrize(
    "pattern",
    [
        CL100K_PATTERN,
        O200K_PATTERN,
        r"(?i)a(?:b|c){2,}",
        r"\A\x{1f600}\z",
        r"[^\s\p{L}]\d{40}",
        r"(\w)\1\1",
        r"[\]\[]-[a-c]+?",
    ],
)
def test_a_pattern_matches_some_of_its_samples(pattern):
    assert any(match_ends(pattern, text) for text in regex_samples(pattern))


@pytest.mark.parametrize(
    "pattern", ["", "(", ")[", "\\", "(" * 5000, "(((a{999}){999}){999}){999}", "a{,}*+", r"\x{ffffffff}"]
)
def test_no_pattern_breaks_the_sampler(pattern):
    assert sum(map(len, regex_samples(pattern))) < 1_000_000


def test_the_vectors_hold_the_sources_ids_and_text(cli, tmp_path):
    from tokenizers import Tokenizer

    for _ in range(2):  # an earlier file of vectors is replaced
        assert cli("export", FIXTURES / "spm", "--to", "vectors", "-o", tmp_path / "v.jsonl").status == 0
    rows = list(map(json.loads, (tmp_path / "v.jsonl").read_text("ascii").splitlines()))
    real = Tokenizer.from_file(str(FIXTURES / "spm/tokenizer.json"))
    real = real.compile() if hasattr(real, "compile") else real
    assert [list(real.encode(it["text"], add_special_tokens=it["add_special"]).ids) for it in rows] == [
        it["ids"] for it in rows
    ]
    assert {it["add_special"] for it in rows} == {False, True}
    assert rows[0] == {
        "text": "the boat is in the harbour",
        "add_special": False,
        "ids": ANY,
        "decoded": rows[0]["text"],
    }


def test_vectors_do_not_replace_a_training_set(tmp_path):
    shutil.copy(FIXTURES / "chats.jsonl", tmp_path)
    with pytest.raises(tokcheck.TokcheckError, match="training set"):
        tokcheck.export(FIXTURES / "bpe", "vectors", tmp_path / "chats.jsonl")
