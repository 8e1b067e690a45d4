import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, read_gguf, rewrite_gguf

GEMMA = {"config.json": lambda config: config.update(architectures=["Gemma2ForCausalLM"], model_type="gemma2")}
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
    monkeypatch.setattr("tokcheck.compare.exactness.nearest", lambda *_: pytest.fail("a writer ran"))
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
        ("wordpiece", {"model": "gpt2"}),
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
