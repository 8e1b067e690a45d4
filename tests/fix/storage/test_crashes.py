"""The writer dies, or the disk fails, at each call that changes anything."""

import errno
import itertools
import os
import shutil
import signal

import pytest

from tests.fix.storage.models import WAYS, edit, fix, make_model, posix_only, snapshot
from tokcheck.api.inputs import read
from tokcheck.fix.storage import disk
from tokcheck.fix.storage.copying import write_copy
from tokcheck.fix.storage.in_place import undo, write_in_place
from tokcheck.model.errors import ReadError, WriteError

pytestmark = [posix_only, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]

KINDS = [*WAYS, "copy", "bpe.gguf", "bpe/tokenizer.json", "folder"]
CALLS = ["write", "fsync", "replace", "rename", "unlink", "mkdir", "rmdir", "ftruncate", "copy_file_range", "chmod"]


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """What a killed process wrote is kept whether or not it was synced."""
    monkeypatch.setattr(os, "fsync", lambda fd: None)


@pytest.fixture(params=KINDS)
def case(request, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    if request.param == "copy":
        monkeypatch.setattr(disk, "shift", lambda *_: False)
    return home, make_model(home, request.param), WAYS.get(request.param, 15000)


def fail_at(step, failure, patch):
    counter = itertools.count()

    def failing(name, real):
        def call(*arguments, **options):
            if next(counter) == step:
                if name == "write":
                    real(arguments[0], arguments[1][: len(arguments[1]) // 2 if len(arguments[1]) > 4 else 0])
                failure()
            return real(*arguments, **options)

        return call

    for module, name in [
        (disk, "shift"),
        (disk, "rename_to_new"),
        *((os, name) for name in CALLS if hasattr(os, name)),
    ]:
        patch(module, name, failing(name, getattr(module, name)))
    return counter


def is_killed_at(step, action):
    if not (child := os.fork()):
        try:
            fail_at(step, lambda: os.kill(os.getpid(), signal.SIGKILL), setattr)
            action()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL)
    return status != 0


def visible(home):
    return {name: entry for name, entry in snapshot(home).items() if "tokcheck" not in name}


def assert_whole_or_refused(home, path, *whole_states):
    try:
        read(path)
    except ReadError as error:
        assert f"tokcheck undo {path}" in str(error)
    else:
        assert visible(home) in whole_states


def undo_if_begun(path):
    try:
        undo(str(path))
    except WriteError as error:
        assert "nothing to undo" in str(error)


def states(home, path, length):
    before = snapshot(home)
    fix(path, length)
    after = visible(home)
    undo(str(path))
    assert after != before
    return before, after


def test_undo_restores_after_a_kill_at_any_step(case):
    home, path, length = case
    before, after = states(home, path, length)
    for step in itertools.count():
        was_killed = is_killed_at(step, lambda: fix(path, length))
        assert_whole_or_refused(home, path, before, after)
        undo_if_begun(path)
        assert snapshot(home) == before, step
        if not was_killed:
            break
    assert step > 6


def test_undo_can_itself_be_killed_at_any_step(case):
    home, path, length = case
    before, after = states(home, path, length)
    for step in itertools.count():
        fix(path, length)
        was_killed = is_killed_at(step, lambda: undo(str(path)))
        assert_whole_or_refused(home, path, before, after)
        undo_if_begun(path)
        assert snapshot(home) == before, step
        if not was_killed:
            break
    assert step > 4


@pytest.mark.parametrize("kind", ["insert", "folder"])
def test_a_killed_fix_and_then_a_killed_undo(tmp_path, kind):
    path = make_model(tmp_path, kind)
    before = snapshot(tmp_path)
    for first in itertools.count():
        for second in range(first % 3, 20, 3):
            was_killed = is_killed_at(first, lambda: fix(path))
            is_killed_at(second, lambda: undo_if_begun(path))
            undo_if_begun(path)
            assert snapshot(tmp_path) == before, (first, second)
        if not was_killed:
            break


def test_a_killed_second_fix_keeps_the_way_back_from_the_first(case):
    home, path, length = case
    before = snapshot(home)
    for step in itertools.count():
        fix(path, length)
        was_killed = is_killed_at(step, lambda: fix(path, 30000))
        undo(str(path))
        undo_if_begun(path)
        assert snapshot(home) == before, step
        if not was_killed:
            break


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr)
def test_a_failure_at_any_step_is_taken_back_at_once(case, error):
    home, path, length = case
    before, after = states(home, path, length)

    def failure():
        raise error

    for step in itertools.count():
        models = edit(path, length)
        with pytest.MonkeyPatch.context() as patch:
            counter = fail_at(step, failure, patch.setattr)
            try:
                write_in_place(*models)
                expected = after
            except (WriteError, KeyboardInterrupt) as raised:
                assert raised is error or "no space left" in str(raised)
                expected = before
        read(path)
        assert visible(home) == expected, step
        undo_if_begun(path)
        assert snapshot(home) == before, step
        if next(counter) <= step:
            break


@pytest.mark.parametrize("kind", ["overwrite", "folder"])
def test_a_killed_copy_leaves_no_output_and_the_next_clears_up(tmp_path, kind):
    path, out = make_model(tmp_path, kind), tmp_path / "out"
    write_copy(*edit(path), out / "copy")
    expected = snapshot(tmp_path)
    for step in itertools.count():
        shutil.rmtree(out)
        if not is_killed_at(step, lambda: write_copy(*edit(path), out / "copy")):
            break
        assert not (out / "copy").exists()
        write_copy(*edit(path), out / "copy")
        assert snapshot(tmp_path) == expected, step


def test_an_insert_that_only_lengthened_the_file_is_taken_back(tmp_path, monkeypatch):
    path = make_model(tmp_path, "insert")
    before = snapshot(tmp_path)
    monkeypatch.setattr(disk, "shift", lambda fd, _, distance: os.ftruncate(fd, os.fstat(fd).st_size + distance))
    with pytest.raises(WriteError, match="file system failed"):
        fix(path)
    assert snapshot(tmp_path) == before


def test_each_step_is_synced_before_the_next(tmp_path, monkeypatch):
    path, steps = make_model(tmp_path, "insert"), []
    write, shift = os.write, disk.shift
    monkeypatch.setattr(os, "write", lambda fd, data: steps.append(bytes(data[:4])) or write(fd, data))
    monkeypatch.setattr(os, "fsync", lambda fd: steps.append("sync"))
    monkeypatch.setattr(disk, "shift", lambda *arguments: steps.append("insert") or shift(*arguments))
    fix(path)
    assert steps == [b"tokc", "sync", "sync", b"UNDO", "sync", "insert", "sync", b"\3\0\0\0", "sync", b"GGUF", "sync"]


@pytest.mark.parametrize("kind", ["overwrite", "folder"])
@pytest.mark.parametrize("command", ["check", "show"])
def test_commands_say_to_undo_even_without_the_undo_file(tmp_path, cli, kind, command):
    path = make_model(tmp_path, kind)
    assert is_killed_at(8, lambda: fix(path, 10))
    assert f"tokcheck undo {path}" in cli(command, path).err
    os.remove(f"{path}.tokcheck-undo")
    run = cli(command, path)
    assert run.status == 2 and f"tokcheck undo {path}" in run.err and "if that is lost" in run.err
