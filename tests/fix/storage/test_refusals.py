"""Other processes, links, stores and bad outputs: a clear answer, and nothing lost."""

import contextlib
import mmap
import os
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from tests.fix.storage.models import NOTE, edit, fix, make_gguf, make_model, posix_only, snapshot
from tests.support import read_gguf
from tokcheck.fix.storage import disk, journal
from tokcheck.fix.storage.copying import write_copy
from tokcheck.fix.storage.in_place import undo, write_in_place
from tokcheck.fix.storage.write_guard import WriteGuard
from tokcheck.model.errors import WriteError

pytestmark = posix_only
every_kind = pytest.mark.parametrize("kind", ["overwrite", "bpe.gguf", "bpe/tokenizer.json", "folder"])


@contextlib.contextmanager
def refused(folder, cause):
    before = snapshot(folder)
    with pytest.raises(WriteError, match=cause):
        yield
    assert snapshot(folder) == before


@pytest.mark.parametrize("undoing", [False, True])
def test_data_never_moves_under_a_mapping(tmp_path, undoing):
    path = make_model(tmp_path, "insert")
    if undoing:
        fix(path)
    with open(path, "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with mapped:
        seen = mapped[:]
        written = undo(str(path)) if undoing else fix(path)
        assert mapped[:] == seen != path.read_bytes()
    assert "another process" in written.notices[0]


def test_an_opener_during_the_insert_waits_and_does_not_kill_the_writer(tmp_path, monkeypatch):
    import fcntl

    path, shift, openers = make_model(tmp_path, "insert"), disk.shift, []

    def shift_once_somebody_waits(fd, *arguments):
        openers.append(subprocess.Popen([sys.executable, "-c", "import sys; open(sys.argv[1]).close()", path]))
        while fcntl.fcntl(fd, fcntl.F_GETLEASE) == fcntl.F_WRLCK and openers[0].poll() is None:
            time.sleep(0.01)
        assert openers[0].poll() is None
        return shift(fd, *arguments)

    monkeypatch.setattr(disk, "shift", shift_once_somebody_waits)
    assert not fix(path).notices
    assert openers[0].wait() == 0


@every_kind
def test_two_fixers_exclude_each_other(tmp_path, monkeypatch, kind):
    path = make_model(tmp_path, kind)
    second, save, refusals = edit(path, 20), journal.save, []

    def save_while_others_try(*arguments):
        save(*arguments)
        for attempt in (lambda: write_in_place(*second), lambda: undo(str(path))):
            with refused(tmp_path, "another tokcheck"):
                attempt()
            refusals.append(attempt)

    with monkeypatch.context() as patch:
        patch.setattr(journal, "save", save_while_others_try)
        fix(path, 10)
    assert len(refusals) == 2
    with refused(tmp_path, "changed since it was read"):
        write_in_place(*second)
    with refused(tmp_path, "changed since it was read"):
        write_copy(*second, tmp_path / "out")


@every_kind
def test_read_only(tmp_path, kind):
    path = make_model(tmp_path, kind)
    (path / "config.json" if path.is_dir() else path).chmod(0o444)
    with refused(tmp_path, "read-only"):
        fix(path)
    assert write_copy(*edit(path), tmp_path / "out").paths


@every_kind
def test_full_disk(tmp_path, monkeypatch, kind):
    path = make_model(tmp_path, kind)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**9, free=50))
    with refused(tmp_path, "not enough free space"):
        fix(path)
    with refused(tmp_path, "not enough free space"):
        write_copy(*edit(path), tmp_path / "new" / "out")


@pytest.mark.parametrize("kind", ["insert", "folder"])
def test_the_system_stops_a_write_part_way(tmp_path, kind):
    import resource

    path, limits = make_model(tmp_path, kind), resource.getrlimit(resource.RLIMIT_FSIZE)
    models = edit(path)
    for write in (write_in_place, lambda *pair: write_copy(*pair, tmp_path / "out")):
        with refused(tmp_path, "too large"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
            try:
                write(*models)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_no_insert_where_a_lease_does_not_see_mappings(tmp_path, monkeypatch):
    path, overlayfs = make_model(tmp_path, "insert"), 0x794C7630
    monkeypatch.setattr(disk, "_file_system", lambda fd: overlayfs)
    assert "copied and renamed" in fix(path).notices[0]


@pytest.mark.parametrize("alias", [None, os.symlink, os.link])
def test_output_equal_to_an_input(tmp_path, alias):
    path, reference = make_model(tmp_path, "overwrite"), make_model(tmp_path, "folder")
    for number, taken in enumerate([path, reference / "config.json"]):
        output = tmp_path / f"alias{number}" if alias else taken
        if alias:
            alias(taken, output)
        with refused(tmp_path, "the input"):
            write_copy(*edit(path), output, WriteGuard([reference]))


def test_outputs_that_are_taken(tmp_path):
    folder, file = make_model(tmp_path, "folder"), make_model(tmp_path, "overwrite")
    for output, cause in [(folder, "is the input"), (folder / "a" / "b", "inside"), (tmp_path, "not an empty folder")]:
        with refused(tmp_path, cause):
            write_copy(*edit(folder), output)
    with refused(tmp_path, "not a regular file"):
        write_copy(*edit(file), folder)


def test_an_output_link_is_replaced_and_not_written_through(tmp_path):
    kept = make_gguf(tmp_path / "other").read_bytes()
    (tmp_path / "out").symlink_to("other")
    write_copy(*edit(make_model(tmp_path, "overwrite"), 1), tmp_path / "out")
    assert (tmp_path / "other").read_bytes() == kept and read_gguf(tmp_path / "out")[NOTE] == "n"


def test_a_hub_snapshot_is_only_copied(tmp_path):
    folder = make_model(tmp_path, "folder")
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(sorted(folder.iterdir())):
        file.symlink_to(file.rename(tmp_path / "blobs" / f"{number:040x}"))
    for path in (folder, folder / "tokenizer.json"):
        with refused(tmp_path, "Hugging Face cache.*-o"):
            fix(path)
    write_copy(*edit(folder), tmp_path / "out")
    assert not any(file.is_symlink() for file in (tmp_path / "out").iterdir())


def test_an_ollama_blob_is_neither_changed_nor_replaced(tmp_path):
    blob = make_model(tmp_path, "overwrite").rename(tmp_path / f"sha256-{'a' * 64}")
    with refused(tmp_path, "Ollama.*-o"):
        fix(blob)
    other = make_model(tmp_path, "overwrite")
    with refused(tmp_path, "Ollama"):
        write_copy(*edit(other), blob)


def test_another_hard_link_keeps_the_old_contents(tmp_path):
    path = make_model(tmp_path, "overwrite")
    os.link(path, tmp_path / "other")
    old = path.read_bytes()
    assert "hard links" in fix(path, 10).notices[0]
    assert (tmp_path / "other").read_bytes() == old != path.read_bytes()


def test_a_named_link_is_followed(tmp_path):
    path = make_model(tmp_path, "overwrite")
    (link := tmp_path / "latest.gguf").symlink_to(path.name)
    before = snapshot(tmp_path)
    assert str(path.resolve()) in fix(link, 1).notices[0]
    assert link.is_symlink() and read_gguf(path)[NOTE] == "n"
    undo(str(link))
    assert snapshot(tmp_path) == before


def test_a_link_in_a_folder_is_replaced_and_undo_brings_it_back(tmp_path):
    folder = make_model(tmp_path, "folder")
    (folder / "config.json").symlink_to((folder / "config.json").rename(tmp_path / "shared.json"))
    before = snapshot(tmp_path)
    assert "config.json was a link" in fix(folder).notices[0]
    assert snapshot(tmp_path)["shared.json"] == before["shared.json"]
    undo(str(folder))
    assert snapshot(tmp_path) == before


def test_a_linked_subfolder_is_not_written_through(tmp_path):
    folder = make_model(tmp_path, "folder")
    (tmp_path / "shared").mkdir()
    (folder / "additional_chat_templates").symlink_to(tmp_path / "shared")
    with refused(tmp_path, "outside the folder"):
        fix(folder)
