from pathlib import Path

import pytest

from tests.support import FIXTURES
from tokcheck.model.errors import FileError
from tokcheck.model.run import Run
from tokcheck.sources.hub.names import HubName, parse_remote
from tokcheck.sources.names import open_source


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1/mirror")


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("hf://a/b", ()),
        ("hf://models/a/b/", ()),
        ("hf://a/b@v1/x/y.gguf", ("v1", "x/y.gguf")),
        ("hf://a/b@refs/pr/3/y.gguf", ("refs/pr/3", "y.gguf")),
        ("hf://a/b@fix%2Feos:q8_0", ("fix/eos", "", "q8_0")),
        ("hf.co/a/b:Q4_K_M", ("main", "", "Q4_K_M")),
        ("https://huggingface.co/a/b/tree/main", ()),
        ("https://huggingface.co/a/b/blob/refs%2Fpr%2F3/y%20z.gguf", ("refs/pr/3", "y z.gguf")),
        ("https://huggingface.co/a/b/resolve/v1/y.gguf?download=true", ("v1", "y.gguf")),
        ("https://huggingface.co/a/b?show_file_info=y.gguf", ("main", "y.gguf")),
        ("http://127.0.0.1/mirror/a/b/blob/main/y.gguf", ("main", "y.gguf")),
    ],
)
def test_spellings(name, parts):
    assert parse_remote(name) == HubName("a/b", *parts)
    assert parse_remote(str(parse_remote(name))) == HubName("a/b", *parts)


@pytest.mark.parametrize(
    "name",
    ["hf://a", "hf://a/b/../c", "hf://a/b@..%2Fx", "hf://datasets/a/b", "hf.co/a/b/blob/main/%2E%2E/x", "http://a/b"],
)
def test_a_malformed_name_is_refused(name):
    with pytest.raises(FileError):
        parse_remote(name)


@pytest.mark.parametrize("name", ["a", "./a/b", "../b", "/a/b", "~/b", "a/b/c", "a/b.GGUF", "a/b.json", "C:/b", "a/*"])
def test_what_looks_like_a_path_is_local(name):
    assert parse_remote(name) is None


def test_a_bare_name_is_remote_only_without_such_a_folder():
    assert parse_remote("Qwen/Qwen2.5-0.5B:Q8_0").repo == "Qwen/Qwen2.5-0.5B"
    Path("Qwen").mkdir()
    assert parse_remote("Qwen/Qwen2.5-0.5B") is None


def test_a_path_object_is_local():
    with pytest.raises(FileError, match="no such file or folder"):
        open_source(Path("a/b"), Run())


def test_a_local_run_does_not_load_the_client(python):
    script = "import sys, tokcheck; tokcheck.check(sys.argv[1]); print('huggingface_hub' in sys.modules)"
    assert python("-c", script, FIXTURES / "bpe.gguf").out.strip() == "False"
