import hashlib
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.fix.storage.models import fix, make_model, snapshot
from tokcheck.fix.storage.in_place import undo
from tokcheck.model.errors import WriteError

SAMPLE = Path(__file__).with_name("undo-version-1.zip")


@pytest.mark.parametrize("kind", ["overwrite", "bpe.gguf", "bpe/tokenizer.json", "folder"])
def test_stacked_fixes_are_undone_last_first(tmp_path, kind):
    path, history = make_model(tmp_path, kind), []
    for length in (15000, 10, 6000, 40000):
        history.append(snapshot(tmp_path))
        fix(path, length)
    while history:
        notices = " ".join(undo(str(path)).notices)
        assert snapshot(tmp_path) == history.pop()
        assert (f"{len(history)} earlier" in notices) == bool(history)
    with pytest.raises(WriteError, match="nothing to undo"):
        undo(str(path))


@pytest.mark.parametrize(("offset", "whence"), [(200, os.SEEK_SET), (-1, os.SEEK_END), (0, os.SEEK_END)])
@pytest.mark.parametrize("kind", ["overwrite", "folder"])
def test_a_file_that_changed_since_is_refused(tmp_path, kind, offset, whence):
    fix(path := make_model(tmp_path, kind))
    with open(path / "config.json" if path.is_dir() else path, "r+b") as file:
        file.seek(offset, whence)
        file.write(b"?")
    before = snapshot(tmp_path)
    with pytest.raises(WriteError, match="changed since the fix"):
        undo(str(path))
    assert snapshot(tmp_path) == before


def test_a_model_that_moved_with_its_undo_file_is_restored(tmp_path):
    path = make_model(tmp_path, "overwrite")
    old = path.read_bytes()
    fix(path)
    for suffix in ("", ".tokcheck-undo"):
        shutil.copyfile(f"{path}{suffix}", tmp_path / f"moved.gguf{suffix}")
    undo(str(tmp_path / "moved.gguf"))
    assert (tmp_path / "moved.gguf").read_bytes() == old


def renamed_entry(data):
    body = data.split(b"\n", 2)[2].replace(b'"config.json"', b'"../config.json"')
    return b"tokcheck-undo 1\n" + hashlib.sha256(body).hexdigest().encode() + b"\n" + body


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data.replace(b"undo 1", b"undo 2", 1), "format 2; upgrade"),
        (lambda data: data[:-1], "damaged"),
        (lambda data: b"", "damaged"),
        (renamed_entry, "damaged"),
    ],
)
def test_an_unusable_undo_file_stops_undo_and_is_not_overwritten(tmp_path, spoil, cause):
    fix(path := make_model(tmp_path, "folder"))
    journal = Path(f"{path}.tokcheck-undo")
    journal.write_bytes(spoil(journal.read_bytes()))
    before = snapshot(tmp_path)
    for attempt in (lambda: undo(str(path)), lambda: fix(path, 10)):
        with pytest.raises(WriteError, match=cause):
            attempt()
    assert snapshot(tmp_path) == before


def test_a_folder_whose_parent_takes_no_file_keeps_its_undo_file_inside(tmp_path, monkeypatch):
    path, access = make_model(tmp_path, "folder"), os.access
    before = snapshot(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda place, mode: place != tmp_path.resolve() and access(place, mode))
        fix(path)
    assert (path / ".tokcheck-undo").exists()
    undo(str(path))
    assert snapshot(tmp_path) == before


def test_version_1_always_opens(tmp_path):
    """The sample is never made again: it stands for the undo files that users already have."""
    with zipfile.ZipFile(SAMPLE) as sample:
        sample.extractall(tmp_path)
    for name in ("twice.gguf", "twice.gguf", "half-written.gguf", "folder"):
        undo(str(tmp_path / "fixed" / name))
    contents = [{name: data for name, (_, data) in snapshot(tmp_path / side).items()} for side in ("fixed", "original")]
    assert contents[0] == contents[1]
