"""Every command that writes, against every kind of destination: nothing that the user had is lost."""

import itertools
import json
import os
import random
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import tokcheck
from tests.compare.rules.files.damage import tiny_model
from tests.fix.storage.models import edit, fix, make_gguf, make_model, posix_only, snapshot
from tests.fix.storage.test_crashes import fail_at, is_killed_at
from tests.support import FIXTURES, copy_folder, rewrite_gguf
from tokcheck.api import exporting, fixing, mapping
from tokcheck.fix.storage import disk, journal
from tokcheck.fix.storage.copying import write_copy
from tokcheck.fix.storage.in_place import undo
from tokcheck.fix.storage.outputs import write_folder
from tokcheck.fix.storage.write_guard import WriteGuard
from tokcheck.model.errors import ReadError, WriteError

pytestmark = [posix_only, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]

SHARDS = [f"tiny-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
# Each command, the files that it reads, and the files of `others` that it may replace.
COMMANDS = {
    "fix in/weights.gguf": (["in/weights.gguf"], ["weights.gguf", "vocabulary.gguf", "truncated.gguf"]),
    "fix in/bpe.gguf --from in/bpe": (["in/bpe.gguf", "in/bpe/config.json"], ["vocabulary.gguf"]),
    "fix in/bpe/tokenizer.json": (["in/bpe/tokenizer.json"], ["tokenizer.json"]),
    "fix in/spm": (["in/spm/tokenizer.json"], []),
    "set in/bpe.gguf general.name=x": (["in/bpe.gguf"], ["vocabulary.gguf"]),
    f"set in/split/{SHARDS[0]} general.name=x": ([f"in/split/{SHARDS[1]}"], []),
    "export in/bpe --to gguf": (["in/bpe/vocabulary.gguf"], ["vocabulary.gguf"]),
    "export in/quants --to gguf": (["in/quants/m-Q8_0.gguf", "in/quants/m-Q4_K_M.gguf"], ["vocabulary.gguf"]),
    "export in/bpe --to tokenizer.json": (["in/bpe/tokenizer.json"], ["tokenizer.json"]),
    "export in/spm --to tokenizer.model": (["in/spm/tokenizer.model"], ["tokenizer.model"]),
    "export in/spm --to llama2.c": (["in/spm/tokenizer.model"], ["tokenizer.bin"]),
    "export in/bpe --to tiktoken --inexact": (["in/bpe/tokenizer.json"], ["ranks.tiktoken"]),
    "export in/bpe.gguf --to modelfile": (["in/bpe.gguf"], ["Modelfile"]),
    "export in/bpe.gguf --to folder": (["in/bpe.gguf"], []),
    f"map in/bpe in/split/{SHARDS[0]}": (["in/bpe/config.json", f"in/split/{SHARDS[2]}"], ["map.json"]),
}
WRITE_FOLDERS = [command for command, (_, replaceable) in COMMANDS.items() if not replaceable]
ONE_OF_EACH = [*WRITE_FOLDERS, "fix in/weights.gguf", "export in/bpe --to tokenizer.json", list(COMMANDS)[-1]]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """`in` holds the inputs, and `others` one file of each kind that no command reads."""
    root = tmp_path_factory.mktemp("template")
    inputs, others = root / "in", root / "others"
    for folder in (inputs / "split", inputs / "quants", others):
        folder.mkdir(parents=True)
    for name in ("bpe", "spm"):
        copy_folder(FIXTURES / name, inputs / name)
    tiny_model(inputs / "split", split_max_tensors=4)
    weights = Path(tiny_model(inputs)[0]).rename(inputs / "weights.gguf")
    for path in (others / "weights.gguf", inputs / "quants/m-Q8_0.gguf", inputs / "quants/m-Q4_K_M.gguf"):
        shutil.copyfile(weights, path)
    for path in (inputs / "bpe.gguf", inputs / "bpe/vocabulary.gguf"):
        shutil.copyfile(FIXTURES / "bpe.gguf", path)
    shutil.copyfile(FIXTURES / "spm.gguf", others / "vocabulary.gguf")
    shutil.copyfile(inputs / "split" / SHARDS[1], others / "shard.gguf")
    shutil.copyfile(FIXTURES / "unigram/tokenizer.json", others / "tokenizer.json")
    shutil.copyfile(FIXTURES / "bpe/config.json", others / "config.json")
    rewrite_gguf(FIXTURES / "bpe.gguf", others / "projector.gguf", {"general.architecture": "clip"})
    for to, name in [("tokenizer.model",) * 2, ("llama2.c", "tokenizer.bin"), ("tiktoken", "ranks.tiktoken")]:
        tokcheck.export(FIXTURES / "unigram.gguf", to, others / name, inexact=True)
    tokcheck.map_ids(FIXTURES / "spm", FIXTURES / "unigram", output=others / "map.json")
    index = json.dumps({"w": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}}).encode()
    files = {
        "truncated.gguf": weights.read_bytes()[:200],
        "model.safetensors": len(index).to_bytes(8, "little") + index + np.ones(4, np.float32).tobytes(),
        "pytorch_model.bin": b"PK\x03\x04" + bytes(100),
        "pointer.gguf": b"version https://git-lfs.github.com/spec/v1\n",
        "baseline.json": b'{"schema": 1, "findings": []}',
        "vocab.txt": b"[PAD]\n[UNK]\n[CLS]\n[SEP]\nboat\n",
        "Modelfile": b"FROM ./vocabulary.gguf\n",
        "notes.txt": b"the user's own",
    }
    for name, data in files.items():
        (others / name).write_bytes(data)
    return root


@pytest.fixture
def home(template, tmp_path, monkeypatch):
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def spelled(path, generator):
    """Another name for the same file. It has no extension, so only the file's contents can tell what it is."""
    alias = Path(f"alias-{generator.getrandbits(48):x}")
    way = generator.choice(["itself", "absolute", "roundabout", "symbolic link", "hard link", "linked folder"])
    if way in ("symbolic link", "hard link"):
        (os.symlink if way == "symbolic link" else os.link)(path, alias)
        return alias
    if way == "linked folder":
        alias.symlink_to(path.parent)
        return alias / path.name
    return {"itself": path, "absolute": path.absolute(), "roundabout": "in/.." / path}[way]


@pytest.mark.parametrize("command", COMMANDS)
def test_what_must_be_kept_is_refused_by_any_name(cli, home, command):
    inputs, replaceable = COMMANDS[command]
    generator = random.Random(command)
    for name in replaceable:
        Path("others", name).chmod(0o444)
    os.mkfifo("others/pipe")
    for victim in [*map(Path, inputs * 4), *sorted(Path("others").iterdir())]:
        output = spelled(victim, generator)
        before = snapshot(home)
        assert cli(*command.split(), "-o", output).status == 2, (victim, output)
        assert snapshot(home) == before, (victim, output)


@pytest.mark.parametrize("command", [name for name in COMMANDS if name not in WRITE_FOLDERS])
def test_a_file_of_the_same_kind_is_replaced(cli, home, command):
    """So is the command's own earlier output, and an empty file."""
    outputs = [Path("others", name) for name in COMMANDS[command][1]]
    Path("empty").touch()
    assert cli(*command.split(), "-o", "new").status in (0, 1)
    for output in (*outputs, Path("empty"), Path("new")):
        expected = snapshot(home) | {output.as_posix(): (output.stat().st_mode, Path("new").read_bytes())}
        assert cli(*command.split(), "-o", output).status in (0, 1), output
        assert snapshot(home) == expected, output


@pytest.mark.parametrize("command", ONE_OF_EACH)
def test_a_name_that_ends_in_a_slash_never_becomes_a_file(cli, home, command):
    done = cli(*command.split(), "-o", "newdir/")
    if command in WRITE_FOLDERS or command.startswith(("fix", "set")):
        assert os.listdir("newdir")
    else:
        assert (done.status, os.path.lexists("newdir")) == (2, False)
        assert "add the file's name" in done.err


def test_a_map_in_its_models_folder_is_made_again(home):
    for other in ("in/spm", "in/bpe.gguf"):
        result = tokcheck.map_ids("in/bpe", other, output="in/bpe/map.json")
        assert json.loads(Path("in/bpe/map.json").read_bytes()) == result.to_dict()


def meanwhile(monkeypatch, module, name, action):
    """Runs `action` once, as the function is first called."""
    real = getattr(module, name)

    def interposed(*arguments, **options):
        monkeypatch.setattr(module, name, real)
        action()
        return real(*arguments, **options)

    monkeypatch.setattr(module, name, interposed)


@pytest.mark.parametrize("moment", ["working", "writing"])
@pytest.mark.parametrize("is_there", [False, True])
@pytest.mark.parametrize("command", ONE_OF_EACH)
def test_a_file_that_is_saved_meanwhile_is_kept(cli, home, monkeypatch, command, is_there, moment):
    """Where the output is one file, the saved file is of the kind that would have been replaced at the start."""
    if command in WRITE_FOLDERS:
        saved, data = Path("out", SHARDS[0] if "split" in command else "tokenizer.json"), b"the user's own"
        if is_there:
            os.mkdir("out")
    else:
        saved, data = Path("out"), Path("others", COMMANDS[command][1][0]).read_bytes()
        if is_there:
            saved.touch()
    expected = snapshot(home)

    def save():
        saved.parent.mkdir(exist_ok=True)
        saved.write_bytes(data)
        expected.update({name: entry for name, entry in snapshot(home).items() if name in ("out", saved.as_posix())})

    steps = {
        "fix": (fixing.Checker, "plan"),
        "set": (fixing, "plan_assignments"),
        "export": (exporting, "nearest"),
        "map": (mapping, "map_models"),
    }
    meanwhile(monkeypatch, *(steps[command.split()[0]] if moment == "working" else (disk, "require_space")), save)
    assert cli(*command.split(), "-o", "out").status == 2
    assert snapshot(home) == expected


@pytest.mark.parametrize("output", ["file", "new folder", "empty folder"])
def test_a_file_that_appears_after_the_last_check_is_kept(tmp_path, monkeypatch, output):
    model, out = make_model(tmp_path, "overwrite" if output == "file" else "folder"), tmp_path / "out"
    saved = out if output == "file" else out / "config.json"
    if output == "empty folder":
        out.mkdir()

    def save():
        saved.parent.mkdir(exist_ok=True)
        saved.write_text("the user's own")

    meanwhile(monkeypatch, disk, "rename_to_new", save)
    with pytest.raises(WriteError, match="something else wrote"):
        write_copy(*edit(model), out)
    assert saved.read_text() == "the user's own"
    assert output == "file" or os.listdir(out) == [saved.name]


@pytest.mark.parametrize("moment", [(exporting, "nearest"), (disk, "write_at")], ids=["working", "writing"])
@pytest.mark.parametrize("output", ["file", "new folder", "empty folder"])
def test_of_two_exports_at_once_one_wins_whole(cli, tmp_path, monkeypatch, output, moment):
    to, out, statuses = "gguf" if output == "file" else "folder", tmp_path / "out", {}
    if output == "empty folder":
        out.mkdir()

    def export(name):
        statuses[name] = cli("export", FIXTURES / name, "--to", to, "-o", out).status

    meanwhile(monkeypatch, *moment, lambda: export("spm"))
    export("bpe")
    assert sorted(statuses.values()) == [0, 2]
    assert tokcheck.compare(FIXTURES / min(statuses, key=statuses.get), out).ok
    assert not [name for name in snapshot(tmp_path) if "tokcheck" in name]


@pytest.fixture(params=["export", "copy"])
def filling(request, tmp_path, monkeypatch):
    """An empty folder, a function that fills it, and what it holds then."""
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    out, models = tmp_path / "out", edit(make_model(tmp_path, "folder"))

    def fill():
        if request.param == "copy":
            write_copy(*models, out)
        else:
            write_folder(WriteGuard(), out, {file.name: file.read_bytes() for file in (FIXTURES / "bpe").iterdir()})

    fill()
    whole = snapshot(out)
    shutil.rmtree(out)
    out.mkdir()
    return out, fill, whole


def test_an_interrupt_leaves_the_folder_empty_or_whole(filling):
    out, fill, whole = filling
    for step in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            fail_at(step, lambda: signal.raise_signal(signal.SIGINT), patch.setattr)
            try:
                fill()
                break
            except KeyboardInterrupt:
                pass
        assert snapshot(out) in ({}, whole), step
        shutil.rmtree(out)
        out.mkdir()
    assert step > len(whole)


def test_after_a_kill_the_folder_is_not_read_and_a_rerun_fills_it(filling):
    out, fill, whole = filling
    for step in itertools.count():
        if not is_killed_at(step, fill):
            break
        if snapshot(out) != whole:
            if "tokenizer.json" in os.listdir(out):
                with pytest.raises(ReadError, match="run that command again"):
                    tokcheck.load(out)
            fill()
        assert snapshot(out) == whole, step
        shutil.rmtree(out)
        out.mkdir()
    assert step > len(whole)


@pytest.mark.parametrize("name", ["config.json", "notes.txt"])
def test_a_rerun_keeps_what_was_saved_into_the_half_folder(filling, name):
    out, fill, _ = filling
    for step in itertools.count():
        assert is_killed_at(step, fill)
        if (out / "config.json").exists():
            break
        # Clearing what this run left would take steps of the next, which could then pass the moment that we look for.
        shutil.rmtree(out)
        out.mkdir()
    (out / name).write_text("the user's own")
    before = snapshot(out)
    with pytest.raises(WriteError, match="not an empty folder"):
        fill()
    assert snapshot(out) == before


@pytest.mark.parametrize("undoing", [False, True])
@pytest.mark.parametrize("name", ["config.json", "additional_chat_templates/tools.jinja"])
def test_a_file_that_is_saved_during_a_write_in_place_is_kept(tmp_path, monkeypatch, name, undoing):
    folder = make_model(tmp_path, "folder")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/other.jinja").write_text("{{ messages }}")
    if undoing:
        fix(folder)
    before = snapshot(tmp_path)
    moment = (disk, "write_at") if undoing else (journal, "save")
    meanwhile(monkeypatch, *moment, lambda: (folder / name).write_text("{}"))
    with pytest.raises(WriteError, match="something else wrote"):
        undo(str(folder)) if undoing else fix(folder)
    assert snapshot(tmp_path) == before | {f"model/{name}": ((folder / name).stat().st_mode, b"{}")}


def test_a_gguf_that_is_converted_again_while_it_is_copied_in_place_is_kept(tmp_path, monkeypatch):
    path, newer = make_gguf(tmp_path / "model.gguf"), make_gguf(tmp_path / "newer.gguf", note_length=1)
    expected = {"model.gguf": snapshot(tmp_path)["newer.gguf"]}
    monkeypatch.setattr(disk, "shift", lambda *_: False)
    meanwhile(monkeypatch, disk, "copy_tail", lambda: newer.replace(path))
    with pytest.raises(WriteError, match="something else wrote"):
        fix(path)
    assert snapshot(tmp_path) == expected
