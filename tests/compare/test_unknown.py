"""What could not be checked is neither a fault nor a pass."""

import json

import pytest

import tokcheck
from tests.compare.variants import FOLDER, GGUF, OWN_CLASS, T, gguf_with_class_tokens, sentencepiece_folder, updating
from tests.report.models import projector
from tests.support import FIXTURES, copy_folder, problems, rewrite_gguf

TRAILING_COMMA = '{"eos_token": "<|im_end|>",}'


def reason(report, rule):
    return next(skip.reason for skip in report.skipped if skip.rule == rule)


def test_tokens_that_the_folders_own_class_may_define_are_unknown(tmp_path):
    model = gguf_with_class_tokens(tmp_path / "model.gguf")
    report = tokcheck.fix(model, reference=sentencepiece_folder(tmp_path / "own", **OWN_CLASS), unsafe=True)
    assert (report.ok, report.edits) == (True, ())
    assert "TinyTokenizer" in reason(report, "tokens-extra")
    assert "tokens-extra" in dict(problems(tokcheck.compare(sentencepiece_folder(tmp_path / "plain"), model)))


def test_what_such_a_folder_declares_still_counts(tmp_path):
    swapped = {T + "tokens": lambda old: [*old[:400], old[410], *old[401:410], old[400], *old[411:]]}
    model = rewrite_gguf(FIXTURES / "spm.gguf", tmp_path / "model.gguf", swapped)
    report = tokcheck.compare(sentencepiece_folder(tmp_path / "own", **OWN_CLASS), model)
    assert ("tokens-swapped", "error") in problems(report)


@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ({"eos_token": "<|own_end|>"}, "special-token-undefined"),
        ({"added_tokens_decoder": {"700": {"content": "<|plugin|>"}}}, "added-tokens-disagree"),
    ],
)
def test_such_a_folder_may_name_tokens_that_its_files_lack(tmp_path, settings, rule):
    report = tokcheck.check(sentencepiece_folder(tmp_path / "own", **settings, **OWN_CLASS), select=rule)
    assert (report.findings, "TinyTokenizer" in reason(report, rule)) == ((), True)
    assert tokcheck.check(sentencepiece_folder(tmp_path / "plain", **settings), select=rule).findings


@pytest.mark.parametrize("name", ["ByT5Tokenizer", "PerceiverTokenizer", "CanineTokenizer"])
def test_a_class_that_is_not_modelled_is_a_skip(tmp_path, name):
    folder = copy_folder(FOLDER, tmp_path / "model", {"tokenizer_config.json": updating(tokenizer_class=name)})
    for report in (tokcheck.check(folder), tokcheck.compare(folder, GGUF)):
        assert name.removesuffix("Fast") in reason(report, "class-replaces-pipeline")
    assert "class-replaces-pipeline" not in {skip.rule for skip in tokcheck.check(FOLDER).skipped}


@pytest.mark.parametrize(
    ("file", "content", "rule"),
    [
        ("tokenizer_config.json", TRAILING_COMMA, "template-mismatch"),
        ("tokenizer_config.json", TRAILING_COMMA, "eos-mismatch"),
        ("chat_template.jinja", "", "template-mismatch"),
        ("generation_config.json", TRAILING_COMMA, "stop-token-lost"),
        ("config.json", TRAILING_COMMA, "architecture-mismatch"),
    ],
)
def test_an_unreadable_part_of_the_reference_skips_the_rules_that_need_it(tmp_path, file, content, rule):
    reference = copy_folder(FOLDER, tmp_path / "reference", {file: content})
    assert file in reason(tokcheck.compare(reference, GGUF), rule)
    assert tokcheck.compare(reference, GGUF, require=rule).exit_status == 2
    assert tokcheck.compare(reference, GGUF, require="tokens-swapped").ok


@pytest.mark.parametrize("rule", ["template-mismatch", "stop-token-lost", "qk-row-order", "ollama-template-missing"])
def test_a_required_rule_that_has_nothing_to_look_at_is_no_pass(rule):
    assert tokcheck.compare(FOLDER / "tokenizer.json", GGUF, require=rule).exit_status == 2
    assert rule not in {skip.rule for skip in tokcheck.compare(FOLDER / "tokenizer.json", GGUF).skipped}


def test_a_run_that_checked_nothing_exits_2(cli, tmp_path):
    adapter = rewrite_gguf(projector(tmp_path / "lora.gguf"), tmp_path / "lora.gguf", {"general.type": "adapter"})
    for words in (["check"], ["fix"], ["compare", FOLDER], ["compare", "--require", "eos-mismatch", FOLDER]):
        run = cli(*words, adapter, "--format", "json")
        assert (run.status, run.json["ok"]) == (2, False)
        assert "nothing was checked" in run.err
    assert cli("check", GGUF, "--select", "eos-mismatch").status == 2
    assert cli("check", adapter, GGUF).status == 0
    assert cli("pre-commit", adapter, tmp_path / "notes.txt").status == 0


@pytest.mark.parametrize("name", ["text", "markdown", "html", "github"])
def test_a_side_that_cannot_be_encoded_is_no_plain_pass(cli, tmp_path, name):
    ranks = tmp_path / "unknown.tiktoken"
    ranks.write_text("YQ== 0\nYg== 1\nYWI= 2\n")
    out = cli("check", ranks, "--format", name).out
    assert "cannot be encoded" in out
    assert "the ids were not checked" in out
    assert [item.path for item in tokcheck.check(ranks).not_encoded] == [str(ranks)]
    assert tokcheck.check(GGUF).not_encoded == ()


@pytest.mark.parametrize(
    "config", [{"padded_vocab_size": 600}, {"thinker_config": {"text_config": {"vocab_size": 600}}}]
)
def test_the_size_of_the_vocabulary_is_found_under_its_other_names(tmp_path, config):
    folder = copy_folder(FOLDER, tmp_path / "model", {"config.json": json.dumps(config)})
    (finding,) = tokcheck.check(folder, select="embedding-rows-mismatch").findings
    assert finding.evidence["rows"] == 600


def test_words_that_end_in_a_marker(tmp_path):
    tokens = ["a", "!", "c", "a</w>", "!</w>", "c</w>", "ca</w>", "<|startoftext|>", "<|endoftext|>"]
    files = {"vocab.json": json.dumps(dict(zip(tokens, range(9), strict=True))), "merges.txt": "c a</w>\n"}
    (tmp_path / "empty").mkdir()
    for name in ("CLIPTokenizer", "OpenAIGPTTokenizer"):
        copy_folder(
            tmp_path / "empty", tmp_path / name, {**files, "tokenizer_config.json": f'{{"tokenizer_class": "{name}"}}'}
        )
    assert tokcheck.load(tmp_path / "CLIPTokenizer").encode("A  ca !") == [7, 3, 6, 4, 8]
    assert tokcheck.check(tmp_path / "OpenAIGPTTokenizer").not_encoded
