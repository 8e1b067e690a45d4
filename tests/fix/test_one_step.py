"""A report ends with the command that repairs it, and that one command settles the model."""

import shlex
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings

import tokcheck
from tests.compare.planting import healthy
from tests.compare.test_properties import BASES, DAMAGE, damaged
from tests.fix.settling import unsettled
from tests.support import FIXTURES, copy_folder
from tokcheck.model import display

SOURCE, FAULTY = FIXTURES / "bpe", FIXTURES / "bpe-faulty.gguf"


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def last_command(done):
    return shlex.split(done.out.splitlines()[-1].partition(": ")[2])


@pytest.mark.parametrize("name", ["m.gguf", "it's $HOME; (1).gguf", "./-m.gguf"])
def test_the_last_line_repairs_the_model(cli, name):
    shutil.copyfile(FAULTY, name)
    command = last_command(cli("compare", SOURCE, name))
    assert command[:2] == ["tokcheck", "fix"]
    assert cli(*command[1:]).status == 0
    assert "tokcheck fix" not in cli("compare", SOURCE, name).out


def test_the_command_carries_what_decides_the_repairs(cli):
    shutil.copyfile(FAULTY, "m.gguf")
    Path("own.toml").write_text("")
    options = ["--base", "--for", "llama.cpp@b9222", "--ignore", "pre-mismatch", "--config", "own.toml"]
    words = last_command(cli("compare", SOURCE, "m.gguf", *options, "--format", "text", "-v"))
    assert words == ["tokcheck", "fix", "m.gguf", "--from", str(SOURCE), *options, "--unsafe", "--in-place"]


def test_a_file_that_cannot_be_changed_gets_a_copy_with_a_free_name(cli):
    shutil.copyfile(FAULTY, "m.gguf")
    Path("m.gguf").chmod(0o444)
    Path("m-fixed.gguf").touch()
    command = last_command(cli("compare", SOURCE, "m.gguf"))
    assert (command[-2:], cli(*command[1:]).status) == (["-o", "m-fixed-2.gguf"], 0)


def test_several_files_share_a_command_that_names_only_those_with_repairs():
    for name, model in {"a.gguf": FAULTY, "b.gguf": healthy("bpe", "gguf"), "c.gguf": FAULTY}.items():
        shutil.copyfile(model, name)
    command = tokcheck.compare(SOURCE, "a.gguf", "b.gguf", "c.gguf").fix_commands[-1]
    assert command.startswith("tokcheck fix a.gguf c.gguf --from ")


@pytest.mark.parametrize("form", ["markdown", "html", "github", "json"])
def test_every_format_has_the_command(cli, form):
    shutil.copyfile(FAULTY, "m.gguf")
    copy_folder(SOURCE, "source")
    assert "tokcheck fix m.gguf --from source" in cli("compare", "source", "m.gguf", "--format", form).out


def test_no_command_without_a_repair():
    assert tokcheck.compare(SOURCE, healthy("bpe", "gguf")).fix_commands == ()


def test_the_shells_of_windows_get_double_quotes(monkeypatch):
    monkeypatch.delenv("SHELL", raising=False)
    monkeypatch.setattr(display, "os", type("os", (), {"name": "nt", "environ": {}}))
    assert [display.shell_path(it) for it in (r"C:\m\a.gguf", "C:\\my models\\")] == [r"C:\m\a.gguf", r'"C:\my models"']


@settings(max_examples=20)
@given(BASES, DAMAGE)
def test_one_call_settles_any_damage(tmp_path_factory, base, damage):
    path = damaged(tmp_path_factory, base, damage)
    for name, source in (("alone.gguf", None), ("copied.gguf", healthy(base))):
        report = tokcheck.fix(path, reference=source, output=path.with_name(name), unsafe=True)
        assert unsettled(report, path.with_name(name), source) == []


def test_a_token_lost_from_the_middle_is_settled_by_one_call(tmp_path):
    edits = {"tokenizer.json": lambda document: document["model"]["vocab"].pop("M")}
    report = tokcheck.fix(copy_folder(SOURCE, tmp_path / "lost", edits), reference=SOURCE, output="out", unsafe=True)
    assert unsettled(report, "out", SOURCE) == []
