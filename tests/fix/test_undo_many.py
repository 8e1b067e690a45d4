"""What `fix X --in-place` did, `undo X` takes back."""

import glob
import os
import shutil
from pathlib import Path

import pytest

from tests.fix.storage.models import posix_only, snapshot
from tests.support import FIXTURES, copy_folder, rewrite_gguf

pytestmark = posix_only
FIX = ("--from", FIXTURES / "bpe", "--in-place")


@pytest.fixture(autouse=True)
def release(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.makedirs("quants/Q8")
    shutil.copy(FIXTURES / "bpe.gguf", "quants/healthy.gguf")
    for name in ("a.gguf", "b.gguf", "Q8/c.gguf"):
        rewrite_gguf(FIXTURES / "bpe.gguf", f"quants/{name}", {"tokenizer.ggml.pre": "default"})
    copy_folder(FIXTURES / "bpe", "both", {"tokenizer.json": lambda file: file["model"].update(ignore_merges=False)})
    shutil.copy("quants/a.gguf", "both")


@pytest.mark.parametrize("names", ["quants", "quants/*.gguf", "quants/**/*.gguf", "both", "both quants/a.gguf"])
def test_undo_takes_what_fix_takes(cli, tmp_path, names):
    before = snapshot(tmp_path)
    written = cli("fix", *names.split(), *FIX, "--format", "json").json["written"]
    assert len(written) > 1
    assert cli("undo", *names.split(), "--format", "json").json["written"] == written
    assert snapshot(tmp_path) == before
    again = cli("undo", *names.split())
    assert again.status == 2 and "nothing to undo" in again.err


def test_a_model_is_undone_once_however_often_it_is_named(cli, tmp_path):
    os.symlink("a.gguf", "quants/latest.gguf")
    cli("set", "quants/a.gguf", "general.name=mine", "--in-place")
    before = snapshot(tmp_path)
    cli("fix", "quants", *FIX)
    assert cli("undo", *glob.glob("quants/*")).status == 0
    assert snapshot(tmp_path) == before


def test_an_earlier_edit_of_a_model_that_needed_no_fix_stays(cli, tmp_path):
    original = snapshot(tmp_path)
    cli("set", "quants/healthy.gguf", "general.name=mine", "--in-place")
    edited = snapshot(tmp_path)
    cli("fix", "quants", *FIX)
    assert "healthy.gguf: left as it is" in cli("undo", "quants").out
    assert snapshot(tmp_path) == edited
    cli("undo", "quants")
    assert snapshot(tmp_path) == original


def test_separate_fixes_are_undone_together(cli, tmp_path):
    before = snapshot(tmp_path)
    for name in ("quants/a.gguf", "quants/b.gguf"):
        cli("fix", name, *FIX)
    assert cli("undo", "quants/a.gguf", "quants/b.gguf").status == 0
    assert snapshot(tmp_path) == before


def test_a_refused_model_and_a_missing_one_stop_no_other(cli):
    cli("fix", "quants", *FIX)
    Path("quants/a.gguf").write_bytes(b"something else")
    run = cli("undo", "quants", "org/absent", "--format", "json")
    assert (run.status, run.json["ok"], run.json["written"]) == (2, False, ["quants/Q8/c.gguf", "quants/b.gguf"])
    assert {error["path"] for error in run.json["errors"]} == {os.path.abspath("quants/a.gguf"), "org/absent"}
    assert Path("quants/a.gguf").read_bytes() == b"something else"
