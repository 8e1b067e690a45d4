"""The guides' commands, with the real libraries and SmolLM2."""

import shutil

import pytest

from tests.conformance.conftest import require_modules
from tests.documents import blocks_of, run_block
from tests.support import FIXTURES


@pytest.fixture
def workplace(tmp_path, smollm2, llama_source):
    (tmp_path / smollm2.name).symlink_to(smollm2)
    (tmp_path / "llama.cpp").symlink_to(llama_source)
    return tmp_path


def follow(page, folder, programs=()):
    blocks = blocks_of(page)
    assert blocks
    for language, text in blocks:
        done = run_block(language, text, folder, programs)
        assert done.returncode == 0, f"{text}\n{done.stdout[-3000:]}"


def test_training(workplace):
    require_modules("trl", "peft")
    shutil.copy(FIXTURES / "chats.jsonl", workplace / "train.jsonl")
    follow("docs/guides/training.md", workplace)
    assert (workplace / "merged.gguf").exists()
