"""What `load` returns does not depend on what later happens to the files."""

import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, read_gguf
from tokcheck.runtimes.child import worker

TEXT = "The ferry leaves at dawn"


def overwrite(folder, _):
    for file in folder.iterdir():
        file.write_bytes((FIXTURES / "wordpiece" / "tokenizer.json").read_bytes())


CHANGES = {
    "overwritten": overwrite,
    "removed": lambda folder, _: shutil.rmtree(folder),
    "left": lambda _, monkeypatch: monkeypatch.chdir(FIXTURES),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Path("model")


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["", "tokenizer.json", "tokenizer.model"])
def test_a_loaded_tokenizer_outlives_its_files(folder, monkeypatch, change, name):
    path, other = copy_folder(FIXTURES / "spm", folder) / name, FIXTURES / "spm.gguf"

    def results(model):
        return model.encode(TEXT), tokcheck.check(model).to_dict(), tokcheck.compare(model, other).to_dict()

    expected, model = results(tokcheck.load(path)), tokcheck.load(path)
    CHANGES[change](folder, monkeypatch)
    assert results(model) == expected


def test_a_new_child_loads_the_big_file_as_it_was(folder):
    padded = (FIXTURES / "bpe" / "tokenizer.json").read_bytes() + b" " * (1 << 20)
    model = tokcheck.load(copy_folder(FIXTURES / "bpe", folder, {"tokenizer.json": padded}))
    overwrite(folder, None)
    for child in worker._idle_workers.values():
        child.stop()
    assert model.encode(TEXT) == tokcheck.load(FIXTURES / "bpe.gguf").encode(TEXT)


def write_split_with_nan(folder):
    folder.mkdir()
    writer = gguf.GGUFWriter(folder / "m.gguf", "llama", split_max_tensors=1)
    metadata = read_gguf(FIXTURES / "bpe.gguf")
    for key, value in metadata.items():
        if key.startswith("tokenizer."):
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    writer.add_tensor("token_embd.weight", np.ones((len(metadata["tokenizer.ggml.tokens"]), 32), "f4"))
    writer.add_tensor("output_norm.weight", np.full(1 << 20, np.nan, "f4"))  # a small file would be kept whole
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "m-00001-of-00002.gguf"


@pytest.mark.parametrize("change", CHANGES)
def test_tensors_are_read_as_they_were_or_skipped(folder, monkeypatch, change):
    path = write_split_with_nan(folder)
    before, model = tokcheck.check(path, scan_weights=True), tokcheck.load(path)
    CHANGES[change](folder, monkeypatch)
    after = tokcheck.check(model, scan_weights=True)
    skipped = {skip.rule for skip in after.skipped if "changed or removed" in skip.reason}
    assert problems(after) == [problem for problem in problems(before) if problem[0] not in skipped]
    assert (problems(after) == problems(before)) == (change == "left")
