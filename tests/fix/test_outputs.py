"""Only a file that the user named, or a new one, is written, and never an input."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

import tokcheck
from tests.compare.rules.files.damage import tiny_model
from tests.fix.storage.models import posix_only, snapshot
from tests.support import FIXTURES, copy_folder, read_gguf, rewrite_gguf

pytestmark = posix_only
PRE = "tokenizer.ggml.pre"


@pytest.fixture
def shards(tmp_path, monkeypatch):
    """Fills the working folder with one input of each kind, and returns the names of the split's files."""
    monkeypatch.chdir(tmp_path)
    for folder in ("quants", "out", "split", "whole"):
        os.mkdir(folder)
    for name in ("m.gguf", "quants/a.gguf", "quants/b.gguf", "quants/Q4_K_M.gguf", "lora.gguf"):
        shutil.copy(FIXTURES / "bpe.gguf", name)
    copy_folder(FIXTURES / "bpe", "source")
    Path("Modelfile").write_text("FROM ./m.gguf\nADAPTER ./lora.gguf\n")
    Path("template").write_text("{{ messages }}")
    Path("settings").write_text("")
    Path("known").write_text('{"schema": 1, "findings": []}')
    tiny_model(tmp_path / "whole")
    return [os.path.relpath(path) for path in tiny_model(tmp_path / "split", split_max_tensors=4)]


@pytest.fixture
def refused(cli, tmp_path, shards):
    def run(command, cause):
        before = snapshot(tmp_path)
        done = cli(*command.format(*shards).split())
        assert snapshot(tmp_path) == before
        assert done.status == 2
        assert cause in done.err

    return run


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("fix whole/tiny.gguf --from {0}", "{1}"),
        ("fix m.gguf --from quants", "quants/b.gguf"),
        ("fix quants/a.gguf --from Modelfile", "lora.gguf"),
        ("fix Modelfile", "lora.gguf"),
        ("set Modelfile pad=0", "lora.gguf"),
        ("set m.gguf chat_template=@template", "template"),
        ("fix m.gguf --config settings", "settings"),
        ("fix m.gguf --baseline known", "known"),
        ("set m.gguf pad=0 --config settings", "settings"),
        ("set m.gguf pad=0 --baseline known", "known"),
    ],
)
def test_no_input_is_the_output(refused, shards, command, victim, link):
    output = victim.format(*shards)
    if link:
        link(output, output := "alias")
    refused(f"{command} -o {output}", "the input")


def test_a_file_that_a_subfolder_of_the_reference_links_to(refused):
    os.mkdir("source/additional_chat_templates")
    os.symlink("../../template", "source/additional_chat_templates/tools.jinja")
    refused("fix m.gguf --from source -o template", "a file of the input source")


@pytest.mark.parametrize("working_folder", [".", "out"])
def test_a_loaded_reference_keeps_its_shards(shards, tmp_path, working_folder):
    model = tiny_model(tmp_path / "out")[0]
    before, reference = snapshot(tmp_path), tokcheck.load(shards[0])
    os.chdir(working_folder)
    with pytest.raises(tokcheck.TokcheckError, match="is the input"):
        tokcheck.fix(model, reference=reference, output=tmp_path / shards[1])
    assert snapshot(tmp_path) == before


def test_a_loaded_model_does_not_stand_for_its_namesake_in_another_folder(shards, tmp_path):
    shutil.copy(rewrite_gguf("m.gguf", "m.gguf", {PRE: "default"}), "out")
    before, model = snapshot(tmp_path), tokcheck.load("m.gguf")
    os.chdir("out")
    with pytest.raises(tokcheck.TokcheckError, match="working folder has changed"):
        tokcheck.fix(model, reference=FIXTURES / "bpe", in_place=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("command", "taken"),
    [
        ("fix Modelfile -o new.gguf", "new.Modelfile"),
        ("set Modelfile pad=0 -o new.gguf", "new.Modelfile"),
        ("fix m.gguf -o out", "out/m.gguf"),
        ("fix quants -o out", "out/b.gguf"),
        ("fix m.gguf {0} -o out", "out/{1}"),
        ("fix {0} -o out", "out/{1}"),
        ("fix m.gguf source -o out", "out/source"),
    ],
)
def test_a_file_that_was_not_named_is_not_replaced(refused, shards, command, taken):
    Path(taken.format(*map(os.path.basename, shards))).write_text("the user's own")
    refused(command, "it exists")


def test_one_models_copy_does_not_replace_what_another_is_made_from(refused):
    shutil.copy("m.gguf", "out/m.gguf")
    Path("Modelfile").write_text("FROM ./out/m.gguf\n")
    refused("fix m.gguf Modelfile -o out", "is the input")


def test_two_copies_do_not_share_a_name(refused):
    shutil.copy("m.gguf", "Modelfile.gguf")
    refused("fix Modelfile.gguf Modelfile -o new", "cannot share one output folder")


@pytest.mark.parametrize("where", ["-o new.gguf", "--in-place"])
def test_an_input_is_not_taken_for_a_leftover(refused, where):
    name = ".m.gguf.tokcheck-partial" if where == "--in-place" else ".new.gguf.tokcheck-partial"
    shutil.copy("template", name)
    refused(f"set m.gguf chat_template=@{name} {where}", "temporary file")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fix m.gguf -o tokenizer.json", "the copy is a GGUF"),
        ("set m.gguf pad=0 -o model.safetensors", "the copy is a GGUF"),
        ("fix m.gguf -o out/Modelfile", "the copy is a GGUF"),
        ("set Modelfile pad=0 -o out/Modelfile", "the GGUF needs edits too"),
        ("fix source/tokenizer.json -o new.gguf", "the copy is a tokenizer.json"),
        ("fix source -o new.gguf", "is a folder"),
        ("fix {0} -o new.gguf", "is a folder"),
        ("fix quants -o new.gguf", "is a folder"),
        ("fix m.gguf -o template/", "this is a file"),
    ],
)
def test_a_name_that_promises_another_format(refused, command, cause):
    refused(command, cause)


@pytest.mark.parametrize(
    ("command", "written"),
    [
        ("fix m.gguf -o fixed/", ["fixed/m.gguf"]),
        ("set m.gguf pad=0 -o new/fixed/", ["new/fixed/m.gguf"]),
        ("fix Modelfile -o fixed/", ["fixed/Modelfile.gguf", "fixed/Modelfile.Modelfile"]),
        ("fix Modelfile -o out/Modelfile", ["out/Modelfile"]),
        ("fix source -o fixed.model/", ["fixed.model"]),
        ("fix m.gguf -o lora.gguf", ["lora.gguf"]),
        ("fix m.gguf -o fixed.v2", ["fixed.v2"]),
        ("fix m.gguf --from quants -o quants/new.gguf", ["quants/new.gguf"]),
    ],
)
def test_outputs_that_are_written(cli, shards, command, written):
    assert cli(*command.split(), "--format", "json").json["written"] == written
    assert all(map(os.path.exists, written))


def test_a_file_that_the_reference_links_to_is_not_changed_in_place(shards, tmp_path):
    """Mending the stop tokens would also rewrite config.json, which the two folders share."""
    copy_folder("source", "model", {"generation_config.json": '{"eos_token_id": 0}'})
    Path("source/config.json").unlink()
    os.symlink("../model/config.json", "source/config.json")
    before = snapshot(tmp_path)
    report = tokcheck.fix("model", reference="source", in_place=True, unsafe=True)
    assert snapshot(tmp_path) == before
    assert "the reference is read from" in report.notices[0]


def test_a_gguf_in_its_sources_folder_is_fixed_in_place(shards):
    rewrite_gguf("m.gguf", "source/m.gguf", {PRE: "default"})
    assert tokcheck.fix("source/m.gguf", reference="source", in_place=True).ok
    assert read_gguf("source/m.gguf")[PRE] == "llama-bpe"


def test_suggested_commands_can_be_pasted(cli, shards):
    name = "it's $HOME; (1)"
    (notice,) = tokcheck.fix("Modelfile", output=f"{name}.gguf").notices
    assert shlex.split(notice)[-2:] == ["-f", f"{name}.Modelfile"]
    Path(name).write_bytes(b"UNDO" + Path("m.gguf").read_bytes()[4:])
    assert shlex.split(cli("check", name).err.split("`")[1]) == ["tokcheck", "undo", name]
