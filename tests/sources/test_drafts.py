"""The drafts are laid out as llama.cpp's converter writes them."""

from pathlib import Path

import numpy as np
import pytest

import tokcheck
from tests.compare.rules.weights.models import LAYERS, WIDTH, converted, random_weights, write_folder, write_gguf
from tests.support import problems, rewrite_gguf

WEIGHTS = random_weights()
TENSORS = converted(WEIGHTS)
SHARED = {name: values for name, values in TENSORS.items() if not name.startswith("blk.")}
HEAD = {name.replace("blk.0.", f"blk.{LAYERS}."): v for name, v in TENSORS.items() if name.startswith("blk.0.")}
WITH_HEAD = {"llama.block_count": LAYERS + 1, "llama.nextn_predict_layers": 1}


def write_with_head(path, tensors, **options):
    write_gguf(path, tensors, **options)
    first = min(path.parent.glob(f"{path.stem}*"))
    return rewrite_gguf(first, first, WITH_HEAD)


def write_small_draft(path, architecture):
    write_gguf(path, {name: values for name, values in TENSORS.items() if name.startswith("blk.0.")}, architecture)
    return rewrite_gguf(path, path, {f"{architecture}.block_count": 1, "tokenizer.ggml.mask_token_id": 5})


DRAFTS = {
    "mtp-m-Q8_0.gguf": lambda path: write_with_head(path, SHARED | HEAD),
    "head-Q8_0.gguf": lambda path: write_with_head(path, SHARED | HEAD),
    "a-split-Q8_0.gguf": lambda path: write_with_head(path, SHARED | HEAD, split_max_tensors=2),
    "a-Q8_0.gguf": lambda path: write_small_draft(path, "dflash"),
    "b-Q8_0.gguf": lambda path: write_small_draft(path, "eagle3"),
    "c-Q8_0.gguf": lambda path: write_small_draft(path, "gemma4-assistant"),
    "dspark-m-Q8_0.gguf": lambda path: write_small_draft(path, "llama"),
}


@pytest.fixture
def source(tmp_path):
    return write_folder(tmp_path / "source", WEIGHTS)


@pytest.fixture
def release(tmp_path):
    (folder := tmp_path / "release").mkdir()
    write_gguf(folder / "the-model-Q8_0.gguf", TENSORS)
    return folder


@pytest.mark.parametrize("name", DRAFTS)
def test_a_draft_is_neither_judged_nor_edited_nor_taken_for_the_model(source, release, name):
    draft = DRAFTS[name](release / name)
    for report in (tokcheck.check(release), tokcheck.compare(source, release)):
        assert (report.ok, problems(report)) == (True, [])
        assert [skip.path for skip in report.skipped if "speculative draft" in skip.reason] == [str(draft)]
    before = draft.read_bytes()
    assert tokcheck.fix(release, reference=source, in_place=True, unsafe=True).edits == ()
    assert draft.read_bytes() == before
    assert Path(tokcheck.load(release).path).name == "the-model-Q8_0.gguf"


@pytest.mark.parametrize("name", ["m-MTP.gguf", "mtp-m.gguf"])
@pytest.mark.parametrize("options", [{}, {"split_max_tensors": len(HEAD)}])
def test_a_model_that_includes_its_head_is_checked(tmp_path, name, options):
    model = write_with_head(tmp_path / name, HEAD | TENSORS, **options)
    assert [checked.path for checked in tokcheck.check(model).checked] == [str(model)]


def test_a_model_that_lost_its_first_layer_is_no_draft(tmp_path):
    rest = {name: values for name, values in TENSORS.items() if not name.startswith("blk.0.")}
    assert ("layer-count-wrong", "error") in problems(tokcheck.check(write_with_head(tmp_path / "m.gguf", rest)))


def test_a_separate_embedding_table_needs_no_tokenizer(release):
    table = write_gguf(release / "ple-m-Q8_0.gguf", {"per_layer_token_embd.weight": np.ones((4, WIDTH), "f4")})
    rewrite_gguf(table, table, {"tokenizer.ggml.tokens": None, "tokenizer.ggml.model": None})
    assert problems(tokcheck.check(release)) == []
    assert Path(tokcheck.load(release).path).name == "the-model-Q8_0.gguf"


def test_a_commit_of_a_draft_alone_belongs_to_no_model(cli, release):
    assert cli("pre-commit", write_with_head(release / "mtp-m.gguf", SHARED | HEAD)) == (0, "", "")
