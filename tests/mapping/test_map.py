import json
import os

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, rewrite_gguf
from tokcheck.cli import main

BPE = FIXTURES / "bpe.gguf"
TOKENS = "tokenizer.ggml.tokens"


@pytest.fixture
def tokenizer(tmp_path_factory):
    def write(spelling, texts, specials=()):
        vocab = {text: i for i, text in enumerate(texts)}
        model = {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": spelling == "Metaspace"}
        step = {"type": spelling, "replacement": "▁", "add_prefix_space": False, "trim_offsets": False}
        if spelling == "WordPiece":
            model = {"type": spelling, "vocab": vocab, "unk_token": texts[0], "continuing_subword_prefix": "##"}
            step = None
        added = [{"id": i, "content": text, "special": True} for i, text in enumerate(specials, len(texts))]
        path = tmp_path_factory.mktemp("model") / "tokenizer.json"
        path.write_text(json.dumps({"model": model, "pre_tokenizer": step, "decoder": step, "added_tokens": added}))
        return path

    return write


def padded(target, rows):
    def edit(config):
        config["vocab_size"] += rows

    return copy_folder(FIXTURES / "bpe", target, {"config.json": edit})


def answers(result):
    return {name: use.ok for name, use in result.uses.items()}


def test_tokens_match_by_what_they_stand_for(tokenizer):
    metaspace = tokenizer("Metaspace", ["▁This", "This", "<0x0A>", "é", "<0xC3>", "▁only"])
    byte_level = tokenizer("ByteLevel", ["This", "Ã", "ĠThis", "Ã©", "Ċ"])
    wordpiece = tokenizer("WordPiece", ["[UNK]", "##This", "This"])
    assert tokcheck.map_ids(metaspace, byte_level).ids == [2, 0, 4, 3, 1, None]
    assert tokcheck.map_ids(wordpiece, byte_level).ids == [None, 0, 2]


def test_a_byte_token_and_its_character_each_prefer_their_like(tokenizer):
    a, b = tokenizer("Metaspace", ["<0x41>", "A", "▁"]), tokenizer("Metaspace", ["▁", "<0x41>", "A"])
    assert tokcheck.map_ids(a, b).ids == [1, 2, 0]


def test_a_control_token_is_not_the_text_that_it_looks_like(tokenizer):
    a, b = tokenizer("ByteLevel", ["a", "b"], ["<s>"]), tokenizer("ByteLevel", ["<s>", "b", "a"])
    assert tokcheck.map_ids(a, b).ids == [2, 1, None]


@pytest.mark.parametrize("name", ["bpe", "spm", "unigram", "wordpiece"])
def test_a_folder_is_the_same_as_its_conversion(name):
    result = tokcheck.map_ids(FIXTURES / name, FIXTURES / f"{name}.gguf")
    assert result.relation == result["relation"] == "same"
    assert result.ids == list(range(len(result.ids)))
    assert all(result.uses.values())


@pytest.mark.parametrize(("rows", "drafts"), [(128, True), (129, False)])
def test_padding_alone_extends(tmp_path, rows, drafts):
    result = tokcheck.map_ids(BPE, padded(tmp_path, rows))
    assert result.relation == "extends"
    assert answers(result) == {
        "draft_llama_cpp": drafts,
        "draft_vllm": False,
        "merge": False,
        "ids_a_to_b": True,
        "ids_b_to_a": True,
        "logits": False,
    }


def test_ids_pass_only_into_the_vocabulary_that_adds_tokens(tokenizer):
    result = tokcheck.map_ids(tokenizer("ByteLevel", ["a"]), tokenizer("ByteLevel", ["a"], ["<x>"]))
    assert (result.relation, result.counts.only_b) == ("extends", 1)
    assert result.uses["ids_a_to_b"] and not result.uses["ids_b_to_a"]


def test_added_tokens_clash_and_vllm_does_not_notice(tokenizer):
    result = tokcheck.map_ids(tokenizer("ByteLevel", ["a"], ["<x>"]), tokenizer("ByteLevel", ["a"], ["<y>"]))
    assert (result.relation, result["clashes"]) == ("overlaps", [{"id": 1, "a": "<x>", "b": "<y>"}])
    assert result.uses["draft_vllm"].ok and "wasted" in result.uses["draft_vllm"].reason
    assert not result.uses["merge"]


def test_the_saved_map_is_the_printed_one(tmp_path, capsys):
    output = tmp_path / "map.json"
    assert main(["map", str(BPE), str(FIXTURES / "spm"), "-o", str(output), "--format", "json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document == json.loads(output.read_text()) == tokcheck.map_ids(BPE, FIXTURES / "spm").to_dict()
    assert (document["schema"], document["relation"]) == (1, "overlaps")


def test_a_token_is_printed_as_text(tmp_path, capsys):
    other = rewrite_gguf(BPE, tmp_path / "b.gguf", {TOKENS: lambda old: [*old[:-1], "\x1b[2J"]})
    assert main(["map", str(BPE), str(other)]) == 0
    printed = capsys.readouterr().out
    assert "\\x1b[2J" in printed and "\x1b" not in printed


@pytest.mark.parametrize("name", ["tokenizer.json", "config.json", "."])
def test_the_output_never_replaces_an_input(tmp_path, name):
    folder = copy_folder(FIXTURES / "bpe", tmp_path)
    before = {file: file.read_bytes() for file in folder.iterdir()}
    assert main(["map", str(BPE), str(folder), "-o", str(folder / name)]) == 2
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    output = tmp_path / "map.json"
    tokcheck.map_ids(BPE, FIXTURES / "spm", output=output)
    old = output.read_text()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(tokcheck.TokcheckError, match="no space"):
        tokcheck.map_ids(BPE, BPE, output=output)
    assert list(tmp_path.iterdir()) == [output] and output.read_text() == old
