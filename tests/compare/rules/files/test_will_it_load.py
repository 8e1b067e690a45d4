import json
import struct

import gguf
import pytest

import tokcheck
from tests.compare.planting import BYTE, CONTROL, NORMAL, UNUSED, column, healthy, id_of, replacing
from tests.compare.rules.files.damage import (
    EOS,
    UNLOADABLE,
    assert_mends,
    changed,
    finding,
    found,
    safetensors,
    tiny_model,
)
from tests.support import problems
from tokcheck.knowledge.llamacpp import BLOCK_SIZES
from tokcheck.model.blob import MemoryBlob
from tokcheck.model.errors import ReadError
from tokcheck.readers.safetensors import read_tensors

INDEX = "model.safetensors.index.json"
MENDABLE = ["repeated key", "empty key", "nested array", "wide alignment", "signed id", "flag as text"]
MENDABLE += ["unsigned types", "repeated token", "short types", "short scores", "row without a token"]


@pytest.mark.parametrize("name", UNLOADABLE)
def test_an_unloadable_gguf_gets_one_error(name, tmp_path):
    rule, make = UNLOADABLE[name]
    assert found(make(tmp_path)) == [(rule, "error")]


@pytest.mark.parametrize("name", MENDABLE)
def test_the_edits_make_it_load(name, tmp_path):
    rule, make = UNLOADABLE[name]
    assert_mends(make(tmp_path), rule)


@pytest.mark.parametrize(
    "splitting", [{}, {"split_max_tensors": 4}, {"split_max_tensors": 4, "small_first_shard": True}]
)
def test_a_whole_model_passes(splitting, tmp_path):
    report = tokcheck.check(tiny_model(tmp_path, **splitting)[0], require=["embedding-rows-mismatch", "file-truncated"])
    assert report.ok and problems(report) == []


@pytest.mark.parametrize("base", ["bpe", "spm", "unigram", "wordpiece"])
@pytest.mark.parametrize("form", ["gguf", "json", "folder"])
def test_the_fixtures_pass(base, form):
    assert found(healthy(base, form)) == []


def test_shape_rules_skip_a_vocabulary_only_file():
    reasons = {skip.rule: skip.reason for skip in tokcheck.check(healthy("spm", "gguf")).skipped}
    assert "vocabulary-only" in reasons["embedding-rows-mismatch"]


def test_a_projector_needs_no_tokenizer(tmp_path):
    bare = UNLOADABLE["no tokenizer"][1](tmp_path)
    assert found(changed({"general.type": "mmproj"}, bare)(tmp_path)) == []


def test_block_sizes_are_those_of_gguf():
    theirs = {int(kind): sizes for kind, sizes in gguf.GGML_QUANT_SIZES.items()}
    # ggml's block_q8_1 is two halves and 32 bytes. The package still counts two floats.
    theirs[gguf.GGMLQuantizationType.Q8_1] = (32, 2 + 2 + 32)
    assert all(BLOCK_SIZES[kind] == theirs[kind] for kind in theirs.keys() & BLOCK_SIZES.keys())
    assert set(range(40)) & theirs.keys() <= BLOCK_SIZES.keys()


@pytest.mark.parametrize(("role", "severity"), [("eos", "error"), ("padding", "warning")])
def test_an_id_past_the_table(plant, role, severity):
    assert found(plant.gguf("spm", **{f"{role}_token_id": 9999})) == [("id-out-of-range", severity)]


def test_eos_on_filler(plant):
    padded = plant.spliced("spm", 704, None, ("[PAD704]", UNUSED))
    assert ("id-on-placeholder", "error") in found(plant.gguf(padded, {EOS: 704}))
    assert found(plant.gguf(padded, padding_token_id=704)) == []


def test_byte_tokens_typed_normal(plant):
    path = plant.gguf("spm", token_type=lambda old: [NORMAL if kind == BYTE else kind for kind in old])
    assert found(path) == [("byte-tokens-mistyped", "error")]
    assert_mends(path, "byte-tokens-mistyped")


def test_a_byte_token_lost(plant):
    token_id = id_of("spm", "<0xE2>")
    assert found(plant.spliced("spm", token_id, token_id + 1, ("zq", NORMAL))) == [("byte-tokens-missing", "error")]


def test_a_rare_byte_may_be_absent_from_byte_level_bpe(plant):
    assert finding(plant.renamed("bpe", "gguf", {"ă": "zq"}), "byte-tokens-missing").severity == "note"


@pytest.mark.parametrize("scores", [None, lambda old: [-1000.0] * len(old)])
def test_flat_scores(plant, scores):
    path = plant.gguf("spm", scores=scores)
    assert found(path) == [("scores-flat", "error")]
    assert_mends(path, "scores-flat")


def test_equal_scores_pass_on_special_tokens_and_beside_merges(plant):
    assert found(plant.gguf("spm", scores=replacing(dict.fromkeys(range(259), -1000.0)), pre="default")) == []
    assert found(plant.gguf("bpe", scores=[-1000.0] * 640)) == []


@pytest.mark.parametrize("form", ["gguf", "json"])
def test_a_merge_whose_result_is_gone(plant, form):
    merge = column("bpe", "merges")[-1]
    path = plant.renamed("bpe", form, {merge.replace(" ", ""): "zqzq"})
    assert found(path) == [("merges-dangling", "error")]
    assert merge in finding(path, "merges-dangling").message
    assert_mends(path, "merges-dangling")


def test_merges_emptied_or_cut(plant):
    assert found(plant.gguf("bpe", merges=[])) == [("merges-missing", "error")]
    assert found(plant.gguf("bpe", merges=lambda old: old[:50])) == [("tokens-unreachable", "error")]


def test_a_word_marked_special(plant):
    path = plant.spliced("bpe", 640, None, ("angioplasty", CONTROL))
    assert found(path) == [("control-token-wordlike", "warning")]
    assert found(plant.spliced("bpe", 640, None, ("eng_Latn", CONTROL))) == []


def test_no_space_prefix_key_for_gemma(plant):
    filler = [(f"t{i}", NORMAL) for i in range(704, 4522)]
    landmarks = replacing({2: "<bos>", 2134: "▁world", 4521: "Hello"})
    gemma = plant.gguf(
        plant.spliced("spm", 704, None, *filler),
        tokens=lambda old: landmarks([t + "'" if t in ("▁world", "Hello") else t for t in old]),
    )
    assert finding(plant.gguf(gemma, add_space_prefix=None), "space-prefix-unusual").severity == "error"
    assert "space-prefix-unusual" not in dict(found(plant.gguf(gemma, add_space_prefix=False)))


def with_rows(plant, rows, edits=None):
    resized = {"config.json": lambda config: config.update(vocab_size=rows), "model.safetensors": safetensors(rows)}
    return plant.folder("bpe", resized | (edits or {}))


def test_a_folder_may_have_spare_rows_but_not_spare_tokens(plant):
    assert found(with_rows(plant, 704)) == []
    assert found(with_rows(plant, 639)) == [("embedding-rows-mismatch", "error")]


def test_vocab_size_against_the_weights(plant):
    assert_mends(with_rows(plant, 640, {"model.safetensors": safetensors(704)}), "embedding-rows-mismatch")


def test_truncated_safetensors(plant):
    assert found(with_rows(plant, 640, {"model.safetensors": safetensors(640)[:-1]})) == [("file-truncated", "error")]


def test_sharded_safetensors(plant, tmp_path):
    def sharded(second, **files):
        index = json.dumps({"weight_map": {"a": "one.safetensors", "model.embed_tokens.weight": second}})
        return plant.folder("bpe", {INDEX: index, **{f"{name}.safetensors": data for name, data in files.items()}})

    one = safetensors(1, "a")
    (tmp_path / "outside").write_bytes(safetensors(3))
    assert found(sharded("two.safetensors", one=one, two=safetensors(640))) == []
    assert found(sharded("two.safetensors", one=one, two=safetensors(9))) == [("embedding-rows-mismatch", "error")]
    assert (
        found(sharded("two.safetensors", one=one))
        == found(sharded("../outside", one=one))
        == [("shard-missing", "error")]
    )
    assert found(sharded("two.safetensors")) == []


def test_a_tensor_knows_where_its_data_is():
    data = safetensors(3, "w")
    tensor = read_tensors(MemoryBlob("m", data))["w"]
    assert (tensor.dtype, tensor.shape, tensor.offset, tensor.size) == ("F16", (3, 4), len(data) - 24, 24)


@pytest.mark.parametrize("header", [b"", b"{", b'{"w":1}', b'{"w":{"dtype":"F16","shape":[-1],"data_offsets":[0,2]}}'])
def test_a_damaged_safetensors_header(header):
    with pytest.raises(ReadError):
        read_tensors(MemoryBlob("m", struct.pack("<Q", len(header)) + header))
