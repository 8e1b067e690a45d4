"""A file as an editor saves it means what the clean one does. What transformers 5.27 and 4.57 refuse is a finding."""

import json

import pytest

import tokcheck
from tests.readers.ordinary.folders import contents, make, meaning
from tests.support import FIXTURES, problems
from tokcheck.api.inputs import open_model

RULE = ["file-encoding"]
FORMS = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: (text + "\n\n").encode(),
    "spaces": lambda text: text.replace("\n", " \n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
}
CASES = [
    ("bpe", "tokenizer.json", "utf-16", "error"),
    ("bpe", "generation_config.json", "mark", "warning"),
    ("old", "chat_template.jinja", "mark", "error"),
    ("old", "vocab.json", "utf-16", "error"),
    *(("old", "merges.txt", form, "error") for form in ("mark", "blank lines", "spaces", "cr")),
    ("txt", "config.json", "utf-16", "error"),
    ("txt", "vocab.txt", "utf-16", "error"),
    ("txt", "vocab.txt", "spaces", "warning"),
]


@pytest.mark.parametrize(("layout", "file", "form", "severity"), CASES)
def test_read_reported_resaved_and_undone(cli, tmp_path, layout, file, form, severity):
    folder = make(layout, tmp_path / "мои модели (2)")
    clean, meant = contents(folder), meaning(open_model(folder))
    (folder / file).write_bytes(FORMS[form](clean[file].decode()))
    saved = contents(folder)

    assert meaning(open_model(folder)) == meant
    (finding,) = tokcheck.check(folder, select=RULE).findings
    assert (finding.location, finding.severity, finding.fix) == (file, severity, "safe")
    assert tokcheck.fix(folder, in_place=True, select=RULE).findings == ()
    assert contents(folder) == clean
    assert cli("undo", folder).status == 0
    assert contents(folder) == saved


def test_a_lone_file_is_resaved(tmp_path):
    clean = (FIXTURES / "wordpiece/tokenizer.json").read_bytes()
    (tmp_path / "saved.JSON").write_bytes(clean.decode().encode("utf-16"))
    assert tokcheck.fix(tmp_path / "saved.JSON", output=tmp_path / "copy").findings == ()
    assert (tmp_path / "copy").read_bytes() == clean


def test_the_weight_index_is_resaved(tmp_path):
    name, text = "model.safetensors.index.json", '{"weight_map": {}}'
    folder = make("txt", tmp_path / "model", {name: text.encode("utf-8-sig")})
    tokcheck.fix(folder, output=tmp_path / "copy", select=RULE)
    assert (tmp_path / "copy" / name).read_bytes() == text.encode()


def _reversed(value):
    if isinstance(value, dict):
        return {key: _reversed(value[key]) for key in reversed(value)}
    return list(map(_reversed, value)) if isinstance(value, list) else value


@pytest.mark.parametrize("layout", ["bpe", "old", "txt"])
def test_crlf_escapes_and_key_order_are_no_fault(tmp_path, layout):
    folder = make(layout, tmp_path)
    meant = meaning(open_model(folder))
    for name, data in contents(folder).items():
        text = json.dumps(_reversed(json.loads(data)), indent=1) if name.endswith(".json") else data.decode()
        (folder / name).write_bytes(text.replace("\n", "\r\n").encode())
    assert meaning(open_model(folder)) == meant
    assert problems(tokcheck.check(folder)) == []


@pytest.mark.parametrize("file", ["tokenizer_config.json", "merges.txt"])
def test_a_name_in_capitals_is_read_and_reported(tmp_path, file):
    folder = make("old", tmp_path)
    meant = meaning(open_model(folder))
    (folder / file).rename(folder / file.upper())
    assert meaning(open_model(folder)) == meant
    (finding,) = tokcheck.check(folder, select=["unreadable-file"]).findings
    assert file.upper() in finding.message


def test_fixing_a_snapshot_leaves_the_shared_blobs_alone(tmp_path):
    blobs = make("txt", tmp_path / "blobs", {"config.json": "{}".encode("utf-16")})
    before, snapshot = contents(blobs), tmp_path / "snapshot"
    snapshot.mkdir()
    for name in before:
        (snapshot / name).symlink_to(f"../blobs/{name}")
    tokcheck.fix(snapshot, output=tmp_path / "copy", select=RULE)
    assert (contents(blobs), contents(tmp_path / "copy")) == (before, {**before, "config.json": b"{}"})
