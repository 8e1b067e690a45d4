"""A file that cannot be used gives one line with the cause, and status 2."""

import json
import struct

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder
from tokcheck.cli import main

HEALTHY = str(FIXTURES / "bpe.gguf")
WHOLE = {name: (FIXTURES / name).read_bytes() for name in ("bpe.gguf", "bpe/tokenizer.json", "spm/tokenizer.model")}
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
CASES = {
    "missing": (None, "no such"),
    "empty": (b"", "empty"),
    "pointer": (POINTER, "Git LFS pointer"),
    "page": (b"<!DOCTYPE html><html>", "HTML page"),
    "archive": (b"PK\x03\x04rest", "zip archive"),
    "prose": (b"Dear reader,\n", "not a GGUF"),
    "config": (b'{"model_type": "llama"}', "name the folder"),
    "bad-json": (b'{"model": {"vocab": {},}, "more": 1}', "invalid JSON at line 1"),
    "bad-vocab": (b'{"model": {"vocab": {"a": "b"}}}', "wrong shape"),
    "version-1": (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1"),
    "big-endian": (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "big-endian"),
    "huge-count": (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60), "limit"),
    **{f"half-of-{name}": (data[: len(data) // 2], "truncated") for name, data in WHOLE.items()},
}


@pytest.mark.parametrize("is_reference", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_one_line_and_status_2(tmp_path, capsys, monkeypatch, case, is_reference):
    monkeypatch.delenv("TOKCHECK_TRACEBACK", raising=False)
    (content, cause), path = CASES[case], tmp_path / "input"
    if content is not None:
        path.write_bytes(content)
    command = ["compare", *[str(path), HEALTHY][:: 1 if is_reference else -1]]

    assert main(command) == 2
    out, err = capsys.readouterr()
    (line,) = err.splitlines()
    assert out == ""
    assert cause in line.partition(str(path))[2]

    assert main([*command, "--format", "json"]) == 2
    document = json.loads(capsys.readouterr().out)
    (error,) = document["errors"]
    assert (document["ok"], error["path"]) == (False, str(path))
    assert cause in error["message"]


@pytest.mark.parametrize("name", WHOLE)
def test_cut_anywhere_is_called_truncated(tmp_path, name):
    data, path = WHOLE[name].rstrip(b"\0\n"), tmp_path / "input"
    for size in [*range(8, len(data) - 40, 97), len(data) - 1]:
        path.write_bytes(data[:size])
        with pytest.raises(tokcheck.TokcheckError, match=r"input: .*truncated"):
            tokcheck.load(path)


def test_folder_without_a_usable_tokenizer(tmp_path):
    with pytest.raises(tokcheck.TokcheckError, match="no tokenizer"):
        tokcheck.load(tmp_path)
    with pytest.raises(tokcheck.TokcheckError, match=r"tokenizer\.json: a Git LFS pointer"):
        tokcheck.load(copy_folder(FIXTURES / "bpe", tmp_path, {"tokenizer.json": POINTER}))
