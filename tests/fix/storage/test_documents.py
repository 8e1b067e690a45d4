import json
from dataclasses import replace

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from tests.fix.storage.models import edit, make_model, snapshot
from tests.support import FIXTURES, copy_folder
from tokcheck.api.inputs import open_model, read
from tokcheck.editing.apply import apply
from tokcheck.fix.storage.copying import write_copy
from tokcheck.fix.storage.documents import changed_documents, edited_json, new_bytes
from tokcheck.fix.storage.in_place import undo, write_in_place
from tokcheck.model.edit import Edit, Row, TableChange
from tokcheck.model.errors import WriteError
from tokcheck.model.vocab import Kind

KEYS = st.text('ab"é,:]\\', max_size=2)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from([1.0, 1e-05]) | KEYS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)
OBJECTS = st.dictionaries(KEYS, JSON, max_size=4)


@given(OBJECTS, OBJECTS, st.sampled_from([None, 0, 2, 4, "\t"]), st.booleans())
def test_any_edit_of_any_json_reads_back(old, new, indent, escapes):
    text = json.dumps(old, indent=indent, ensure_ascii=escapes)
    assert repr(json.loads(edited_json(text, old, new))) == repr(new)


@pytest.mark.parametrize(
    "layout",
    [{}, {"indent": 2}, {"indent": 4}, {"indent": "\t"}, {"indent": 0}, {"separators": (",", ":")}],
    ids=str,
)
@pytest.mark.parametrize("escapes", [False, True])
@pytest.mark.parametrize(("newline", "ending"), [("\n", ""), ("\n", "\n"), ("\r\n", "\r\n")])
def test_json_comes_out_as_its_own_writer_would_write_it(layout, escapes, newline, ending):
    old = {"z": "é", "gone": 1, "id": 2, "flag": 1, "list": [[1, 2], [3, 4], [5, 6]], "one": {"a": 1}}
    new = {"z": "é", "id": [2, 7], "flag": True, "list": [[1, 2], [5, 6], [7]], "one": {"a": 1, "ü": {"b": []}}}

    def written(value):
        return json.dumps(value, ensure_ascii=escapes, **layout).replace("\n", newline) + ending

    assert edited_json(written(old), old, new) == written(new)


def test_handwritten_json_changes_only_where_the_value_does():
    text = '{\n  "eps" : 1E-5,\n\n  "ids": [1,2], "url": "a\\/b",\n  "big": [1.50, NaN, 2.0e3],\n  "eos": 2\n}'
    old = json.loads(text)
    new = {**old, "ids": [1, 2, 3], "big": old["big"][1:], "eos": 7}
    assert edited_json(text, old, new) == text.replace("1,2", "1,2,3").replace("1.50, ", "").replace(": 2\n", ": 7\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_loses_its_quirk_becomes_plain_utf8(tmp_path, encoding):
    text = (FIXTURES / "bpe" / "tokenizer.json").read_text("utf-8")
    original = read(copy_folder(FIXTURES / "bpe", tmp_path / "m", {"tokenizer.json": text.encode(encoding)}))
    write_in_place(original, replace(original, quirks={}))
    assert (tmp_path / "m" / "tokenizer.json").read_bytes() == text.encode()


def test_a_template_keeps_its_line_ends(tmp_path):
    original = read(copy_folder(FIXTURES / "bpe", tmp_path / "m", {"chat_template.jinja": b"a\r\nb"}))
    write_in_place(original, replace(original, documents={**original.documents, "chat_template.jinja": "a\nc"}))
    assert (tmp_path / "m" / "chat_template.jinja").read_bytes() == b"a\r\nc"


def test_sentencepiece_loads_the_rewritten_model(tmp_path):
    folder = make_model(tmp_path, "folder")
    before, model = snapshot(tmp_path), open_model(folder / "tokenizer.model")
    edited = apply(model, [Edit("tokens", TableChange({300: Row("renamed", Kind.NORMAL)}))])
    write_in_place(model.artifact, edited.artifact)
    assert sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model")).id_to_piece(300) == "renamed"
    undo(str(folder / "tokenizer.model"))
    assert snapshot(tmp_path) == before


def test_a_vocabulary_file_cannot_be_stored(tmp_path):
    original = read(copy_folder(FIXTURES / "wordpiece", tmp_path / "m", {"tokenizer.json": None}))
    part, before = original.main, snapshot(tmp_path)
    edited = replace(original, parts={"vocab.txt": replace(part, content={**part.content, "version": "2"})})
    for write in (write_in_place, lambda *models: write_copy(*models, tmp_path / "out")):
        with pytest.raises(WriteError, match="cannot be rewritten"):
            write(original, edited)
    assert snapshot(tmp_path) == before


def test_a_file_that_could_not_be_read_is_not_overwritten(tmp_path):
    original = read(copy_folder(FIXTURES / "bpe", tmp_path / "m", {"config.json": "{broken"}))
    with pytest.raises(WriteError, match="was not read"):
        write_in_place(original, replace(original, documents={**original.documents, "config.json": {"a": 1}}))


@pytest.mark.parametrize("exists", [False, True])
def test_a_folder_is_copied_whole_and_equals_the_fix_in_place(tmp_path, exists):
    extras = {"model.safetensors": b"weights", "onnx/model.onnx": b"more", ".git/HEAD": b"ref"}
    folder = copy_folder(FIXTURES / "spm", tmp_path / "m", extras)
    (folder / "config.json").chmod(0o600)
    if exists:
        (tmp_path / "out").mkdir()
    write_copy(*edit(folder), tmp_path / "out")
    write_in_place(*edit(folder))
    assert snapshot(tmp_path / "out") == {name: file for name, file in snapshot(folder).items() if ".git" not in name}
    assert json.loads((folder / "config.json").read_text())["note"] == 15000
    assert not (folder / "generation_config.json").exists()


@pytest.mark.parametrize("setting", ["ignore_merges", "merges"])
def test_merges_written_as_pairs_stay_pairs(tmp_path, setting):
    document = json.loads((FIXTURES / "bpe" / "tokenizer.json").read_bytes())
    merges = open_model(FIXTURES / "bpe").vocab.merges
    document["model"].update(merges=[merge.split(" ") for merge in merges], ignore_merges=False)
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(document))
    model = open_model(path)
    edited = apply(model, [Edit(setting, merges[:-1] if setting == "merges" else True)])
    [(old, new)] = changed_documents(model.artifact, edited.artifact).values()
    document["model"][setting] = document["model"]["merges"][:-1] if setting == "merges" else True
    assert new_bytes(path, path.read_bytes(), old, new).decode() == json.dumps(document)
