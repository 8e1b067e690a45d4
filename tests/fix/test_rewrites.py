from importlib import import_module

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, read_gguf, rewrite_gguf

GEMMA = {"config.json": lambda config: config.update(architectures=["Gemma2ForCausalLM"], model_type="gemma2")}
GEMMA_3 = {"config.json": lambda config: config.update(architectures=["Gemma3ForCausalLM"], model_type="gemma3_text")}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:" + "0" * 64 + "\nsize 5\n"
KEY = "tokenizer.ggml."


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def rules(report):
    return [finding.rule for finding in report.findings]


@pytest.mark.parametrize(
    ("file", "edits", "rule"),
    [
        ("tokenizer.model", {}, "converter-flattens-scores"),
        ("tokenizer.model", GEMMA, "converter-stops"),
        ("tokenizer.model", GEMMA_3, "converter-stops"),
        ("tokenizer.json", {}, "tokenizer-json-missing"),
    ],
)
def test_a_missing_file_is_added_and_undone(file, edits, rule, tmp_path, cli):
    folder = copy_folder(FIXTURES / "spm", tmp_path / "model", edits | {file: None})
    before = contents(folder)
    assert rule in rules(tokcheck.check(folder))
    tokcheck.fix(folder, output=tmp_path / "copy")
    report = tokcheck.fix(folder, in_place=True)
    assert (file, rule, True) in [(edit.location, edit.rule, edit.safe) for edit in report.edits], report.notices
    assert rule not in rules(report)
    assert contents(folder) == contents(tmp_path / "copy")
    assert tokcheck.compare(FIXTURES / "spm" / file, folder / file).ok
    cli("undo", str(folder))
    assert contents(folder) == before


@pytest.mark.parametrize("file", ["tokenizer.model", "tokenizer.json"])
def test_a_pointer_is_not_replaced(file, tmp_path):
    folder = copy_folder(FIXTURES / "spm", tmp_path / "model", GEMMA | {file: POINTER})
    assert "tokenizer-json-missing" not in rules(tokcheck.fix(folder, in_place=True, unsafe=True))
    assert (folder / file).read_text() == POINTER


def test_merges_that_no_scores_express_need_unsafe(tmp_path):
    def drop_merges(document):
        del document["model"]["merges"][5:60]

    folder = copy_folder(FIXTURES / "spm", tmp_path / "model", {"tokenizer.model": None, "tokenizer.json": drop_merges})
    report = tokcheck.fix(folder, select=["converter-flattens-scores"])
    assert (report.edits, [finding.fix for finding in report.findings]) == ((), ["unsafe"])
    assert "would get other ids" in report.notices[0]


def test_a_check_runs_no_writer(tmp_path, monkeypatch):
    monkeypatch.setattr(import_module("tokcheck.compare.exactness"), "nearest", lambda *_: pytest.fail("a writer ran"))
    assert "converter-flattens-scores" in rules(
        tokcheck.check(copy_folder(FIXTURES / "spm", tmp_path, {"tokenizer.model": None}))
    )


@pytest.mark.parametrize(
    ("base", "changes"),
    [
        ("bpe", {"model": "llama", "merges": None, "pre": None}),
        ("bpe", {"model": "bert", "merges": None, "pre": None}),
        ("spm", {"model": "gpt2", "scores": None}),
        ("spm", {"model": "bert", "scores": None}),
        ("unigram", {"model": "llama", "precompiled_charsmap": None}),
        ("unigram", {"model": "gpt2", "scores": None}),
        ("wordpiece", {"model": "llama"}),
    ],
)
def test_a_wrong_algorithm_is_mended(base, changes, tmp_path):
    healthy = FIXTURES / f"{base}.gguf"
    wrong = rewrite_gguf(healthy, tmp_path / "wrong.gguf", {KEY + key: value for key, value in changes.items()})
    report = tokcheck.fix(wrong, reference=FIXTURES / base, output=tmp_path / "fixed.gguf")
    assert report.ok, (problems(report), report.notices)
    expected, found = read_gguf(healthy), read_gguf(tmp_path / "fixed.gguf")
    kept = [key for key in expected if not key.startswith(KEY)] + [KEY + "model", KEY + "tokens"]
    assert [found[key] for key in kept] == [expected[key] for key in kept]


def test_a_replaced_tokenizer_keeps_what_a_fine_tune_added(tmp_path):
    stated = read_gguf(FIXTURES / "spm.gguf")
    own = {
        KEY + "tokens": [*stated[KEY + "tokens"], "<|ferry|>"],
        KEY + "token_type": [*stated[KEY + "token_type"], 3],
        "llama.vocab_size": len(stated[KEY + "tokens"]) + 1,
        "tokenizer.chat_template": "{% for m in messages %}{{ m.content }}<|ferry|>{% endfor %}",
    }
    fault = {KEY + "model": "gpt2", KEY + "scores": None}
    wrong = rewrite_gguf(FIXTURES / "spm.gguf", tmp_path / "tune.gguf", own | fault)
    assert tokcheck.fix(wrong, reference=FIXTURES / "spm", base=True).edits == ()
    report = tokcheck.fix(wrong, reference=FIXTURES / "spm", base=True, unsafe=True, in_place=True)
    found = read_gguf(wrong)
    assert found[KEY + "model"] == "llama", report.notices
    assert len(found[KEY + "scores"]) == len(found[KEY + "tokens"])
    assert all(found[key][-1] == own[key][-1] for key in (KEY + "tokens", KEY + "token_type"))
    assert found["tokenizer.chat_template"] == own["tokenizer.chat_template"]
