"""A failure that passes is retried, and one that lasts ends the run after a few requests."""

import random

import pytest

from tests.sources.hub.server import REPO

READ = """
import sys
from tokcheck.model.errors import FileError
from tokcheck.model.run import Run
from tokcheck.sources.names import open_source
name, path, reads = sys.argv[1:]
data = open(path, "rb").read()
try:
    blob = open_source(name, Run())
    starts = range(0, len(data), len(data) // int(reads))
    print(blob.size == len(data) and all(blob.read(at, 99) == data[at : at + 99] for at in starts))
except FileError as error:
    print(error.cause)
"""


@pytest.fixture
def read(hub, python, tmp_path):
    def read(file, *faults, size=200_000, reads=2):
        (path := tmp_path / file).write_bytes(random.Random(0).randbytes(size))
        hub.publish({file: path})
        hub.faults.update(faults)
        run = python("-c", READ, f"hf://{REPO}/{file}", path, reads)
        assert run.err == ""
        return run.out.strip()

    return read


@pytest.mark.parametrize("file", ["m.gguf", "tokenizer.model"])
@pytest.mark.parametrize("fault", ["hang-up-once", "cut-once"])
def test_a_dropped_connection_is_retried(read, file, fault):
    assert read(file, fault) == "True"


def test_a_short_rate_limit_is_waited_out(hub, read):
    assert read("m.gguf", "short-limit") == "True"
    assert sum(path.startswith("/api/models") for _, _, path, _ in hub.requests) == 2


def test_a_cdn_that_binds_its_address_to_the_range_costs_no_further_requests(hub, read):
    assert read("m.gguf", "bind-range", size=25 << 16, reads=25) == "True"
    assert len(hub.storage_requests()) == 25
    assert sum("/resolve/" in path for _, _, path, _ in hub.requests) == 1


def test_a_large_download_from_a_server_that_ignores_range_and_cuts_every_reply_ends(hub, read):
    assert read("tokenizer.model", "ignore-range", "cut", size=22 << 20) == "the server's response was cut short"
    assert len(hub.storage_requests()) == 4


@pytest.mark.parametrize(("faults", "is_cached"), [([], True), (["ignore-range"], False)])
def test_a_large_download_needs_no_range(read, tmp_path, faults, is_cached):
    assert read("tokenizer.model", *faults, size=11 << 20) == "True"
    assert any((tmp_path / "home").rglob("tokenizer.model")) == is_cached
