"""After each way of writing, the real llama.cpp loads the whole model and continues a prompt as before."""

import filecmp
import shutil

import pytest

from tests.conformance.conftest import require_modules, run
from tests.conformance.real_llama import RealLlama, Refused
from tests.fix.storage.models import require_insert, with_fields
from tests.support import read_gguf
from tokcheck.api.inputs import read
from tokcheck.fix.storage.copying import write_copy
from tokcheck.fix.storage.in_place import undo, write_in_place
from tokcheck.model.gguf import Field, GgufType
from tokcheck.sources.interrupted import SPOILED_MAGIC

MARK = "tokenizer.ggml.padding_token_id"
CHANGES = {
    "overwrite": {},
    "padding": {"tokenizer.chat_template": Field(GgufType.STRING, "{{ messages }}")},
    "insert": {"general.description": Field(GgufType.STRING, "long " * 5000)},
}


def generate(path):
    with RealLlama(path, vocab_only=False) as llama:
        return llama.greedy("The capital of France is", 12), llama.special_ids()["pad"]


def edit(path, way):
    original = read(path)
    return original, with_fields(original, {MARK: Field(GgufType.UINT32, 7), **CHANGES[way]})


@pytest.fixture(scope="module")
def expected(smollm2_q4):
    """The healthy text, and the id that shows llama.cpp to have read the new header."""
    require_modules("llama_cpp")
    text, pad = generate(smollm2_q4)
    assert "Paris" in text and pad != 7
    return text, 7


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("way", CHANGES)
def test_in_place(smollm2_q4, expected, folder, way):
    if way == "insert":
        require_insert(folder)
    path = shutil.copyfile(smollm2_q4, folder / "m.gguf")
    inode = path.stat().st_ino
    assert not write_in_place(*edit(path, way)).notices and path.stat().st_ino == inode
    assert ("tokcheck.padding" in read_gguf(path)) == (way != "overwrite")
    assert generate(path) == expected
    undo(str(path))
    assert filecmp.cmp(path, smollm2_q4, shallow=False)


def test_copy(smollm2_q4, expected, folder):
    write_copy(*edit(smollm2_q4, "insert"), folder / "m.gguf")
    assert generate(folder / "m.gguf") == expected


def test_a_running_model_is_not_disturbed(smollm2_q4, expected, folder):
    path = shutil.copyfile(smollm2_q4, folder / "m.gguf")
    with RealLlama(path, vocab_only=False) as llama:
        assert "copied and renamed" in write_in_place(*edit(path, "insert")).notices[0]
        assert llama.greedy("The capital of France is", 12) == expected[0]
    assert generate(path) == expected


@pytest.mark.parametrize("options", [[], ["--no-tensor-first-split"]], ids=str)
def test_split(smollm2_q4, expected, old_llama_bin, folder, options):
    run(old_llama_bin / "llama-gguf-split", "--split-max-tensors", 150, *options, smollm2_q4, folder / "m")
    first = min(folder.iterdir())
    old = first.read_bytes()
    write_copy(*edit(first, "insert"), folder / "out")
    assert generate(folder / "out" / first.name) == expected
    write_in_place(*edit(first, "insert"))
    assert generate(first) == expected
    undo(str(first))
    assert first.read_bytes() == old


def test_a_half_written_file_does_not_load(smollm2_q4, expected, folder):
    with open(shutil.copyfile(smollm2_q4, folder / "m.gguf"), "r+b") as file:
        file.write(SPOILED_MAGIC)
    with pytest.raises(Refused):
        generate(folder / "m.gguf")
