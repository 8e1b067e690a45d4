import json

import pytest
from sentencepiece import SentencePieceProcessor

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, read_gguf
from tokcheck.api.inputs import open_model, read
from tokcheck.model.vocab import Kind, Matching
from tokcheck.readers.tokenizer_json import as_written

BPE = json.loads((FIXTURES / "bpe/tokenizer.json").read_bytes())
MERGES = read_gguf(FIXTURES / "bpe.gguf")["tokenizer.ggml.merges"]


def in_gguf(base, key):
    return read_gguf(FIXTURES / f"{base}.gguf")[f"tokenizer.ggml.{key}"]


@pytest.mark.parametrize("file", ["spm/tokenizer.model", "unigram/spiece.model"])
def test_sentencepiece_under_any_name(tmp_path, file):
    path = tmp_path / "tokenizer.json"
    path.write_bytes((FIXTURES / file).read_bytes())
    real, vocab = SentencePieceProcessor(model_file=str(path)), read(path).vocab
    ids = list(range(len(real)))
    assert (vocab.texts, vocab.scores) == (real.id_to_piece(ids), real.get_score(ids))
    assert vocab.ids_of(Kind.BYTE) == list(filter(real.is_byte, ids))
    assert vocab.ids_of(Kind.CONTROL) == list(filter(real.is_control, ids))


@pytest.mark.parametrize("base", ["bpe", "spm", "unigram"])
def test_tokenizer_json_has_the_converters_table(base):
    assert read(FIXTURES / base / "tokenizer.json").vocab.texts == in_gguf(base, "tokens")


def test_added_tokens_keep_their_kind_and_flags(tmp_path):
    edits = {"tokenizer.json": lambda document: document["added_tokens"][-1].update(lstrip=True, single_word=True)}
    vocab = read(copy_folder(FIXTURES / "bpe", tmp_path, edits) / "tokenizer.json").vocab
    assert list(vocab.kinds) == in_gguf("bpe", "token_type")
    assert vocab.matching[639] == Matching(lstrip=True, single_word=True)


@pytest.mark.parametrize("merges", [MERGES, [merge.split(" ") for merge in MERGES]], ids=["strings", "pairs"])
def test_merges(tmp_path, merges):
    edits = {"tokenizer.json": lambda document: document["model"].update(merges=merges)}
    assert open_model(copy_folder(FIXTURES / "bpe", tmp_path, edits)).vocab.merges == MERGES


@pytest.mark.parametrize(
    ("last", "is_joined"),
    [(["a", "b"], True), (["a b", "c"], False), (["a b"], False), (["#version", "a"], False), ("a b", False)],
)
def test_pairs_are_held_joined_only_if_nothing_is_lost(tmp_path, last, is_joined):
    document = {**BPE, "model": {**BPE["model"], "merges": [*(merge.split(" ") for merge in MERGES), last]}}
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(document))
    content = read(path).content
    assert (content["model"]["merges"][0] == MERGES[0]) == is_joined
    assert as_written(content) == document


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_json_saved_by_a_windows_editor(tmp_path, encoding):
    path = tmp_path / "tokenizer.json"
    path.write_bytes(json.dumps(BPE, ensure_ascii=False).encode(encoding))
    artifact = read(path)
    assert artifact.quirks
    assert artifact.vocab.texts == in_gguf("bpe", "tokens")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_vocab_json_with_merges_txt(tmp_path, newline):
    files = {
        "vocab.json": json.dumps(BPE["model"]["vocab"]),
        "merges.txt": newline.join(["#version: 0.2", *MERGES, ""]),
    }
    model = open_model(copy_folder(FIXTURES / "bpe", tmp_path, {"tokenizer.json": None, **files}))
    assert (model.vocab.texts, model.vocab.merges) == (in_gguf("bpe", "tokens"), MERGES)
    assert model.encode("<|im_end|> boat") == [636, BPE["model"]["vocab"]["Ġboat"]]


@pytest.mark.parametrize("base", ["spm", "unigram", "wordpiece"])
def test_folder_without_tokenizer_json_means_the_same(tmp_path, base):
    bare = copy_folder(FIXTURES / base, tmp_path, {"tokenizer.json": None})
    report = tokcheck.compare(FIXTURES / base, bare)
    assert report.ok, problems(report)
    text = "The boat."
    assert open_model(bare).encode(text, True) == open_model(FIXTURES / base).encode(text, True)


def test_unreadable_file_that_a_folder_can_do_without(tmp_path):
    folder = copy_folder(FIXTURES / "spm", tmp_path, {"tokenizer.model": "version https://git-lfs.github.com/spec/v1"})
    assert problems(tokcheck.compare(folder, FIXTURES / "spm.gguf")) == [("unreadable-file", "warning")]


def inline(value):
    return {"tokenizer_config.json": lambda settings: settings.update(chat_template=value)}


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        (inline(None), {}),
        (inline("A"), {"default": "A"}),
        (
            inline([{"name": "default", "template": "A"}, {"name": "rag", "template": "B"}]),
            {"default": "A", "rag": "B"},
        ),
        (inline("A") | {"chat_template.jinja": "B"}, {"default": "B"}),
        (inline(None) | {"chat_template.json": '{"chat_template": "B"}'}, {"default": "B"}),
        (inline("A") | {"chat_template.json": '{"chat_template": "B"}'}, {"default": "A"}),
        ({"chat_template.jinja": "A", "additional_chat_templates/rag.jinja": "B"}, {"default": "A", "rag": "B"}),
        (inline("A") | {"additional_chat_templates/rag.jinja": "B"}, {"rag": "B"}),
    ],
)
def test_every_place_for_a_template(tmp_path, edits, expected):
    templates = open_model(copy_folder(FIXTURES / "bpe", tmp_path, edits)).templates
    assert {name: template.value for name, template in templates.items()} == expected


def test_one_file_named_alone_states_no_more_than_it_holds():
    model = open_model(FIXTURES / "bpe/tokenizer.json")
    assert (model.templates, model.stops, model.id_of("eos")) == (None, None, None)
