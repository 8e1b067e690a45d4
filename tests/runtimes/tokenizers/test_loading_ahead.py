"""`tokenizers` loads a big file in its child process while we parse it."""

import json

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder
from tokcheck.cli import main
from tokcheck.runtimes.tokenizers import runtime


def save_big(folder, change=lambda document: None):
    document = json.loads((FIXTURES / "bpe" / "tokenizer.json").read_bytes())
    change(document)
    (folder / "tokenizer.json").write_text(json.dumps(document) + " " * (1 << 20))


@pytest.fixture
def folder(tmp_path):
    copy = copy_folder(FIXTURES / "bpe", tmp_path / "big")
    save_big(copy)
    return copy


@pytest.mark.parametrize("within", ["", "/", "/tokenizer.json"])
@pytest.mark.parametrize("words", [["check"], ["compare", str(FIXTURES / "bpe.gguf")]])
def test_the_file_is_loaded_once(folder, monkeypatch, words, within):
    started, start = [], runtime._start
    monkeypatch.setattr(runtime, "_start", lambda content: started.append(content) or start(content))
    assert main([words[0], f"{folder}{within}", *words[1:]]) == 0
    assert started == [(folder / "tokenizer.json").read_bytes()]


def test_a_run_that_never_reads_the_file_leaves_nothing_for_the_next(folder):
    assert main(["check", str(folder), "--select", "no-such-rule"]) == 2
    assert tokcheck.check(FIXTURES / "bpe").ok  # waits for the child, which has by then loaded the first version
    save_big(folder, lambda document: document.update(normalizer={"type": "Lowercase"}))
    assert tokcheck.load(folder).encode("The") == tokcheck.load(FIXTURES / "bpe").encode("the")
