"""Repairs that give a folder a whole file, or its tensors other names."""

import json
import struct

import pytest

import tokcheck
from tests.compare.planting import Planter
from tests.compare.rules.weights import models as tiny
from tests.support import FIXTURES, copy_folder

INDEX = "model.safetensors.index.json"
SHARDS = [f"model-0000{part}-of-00002.safetensors" for part in (1, 2)]


def rules(report):
    return [it.rule for it in report.findings if it.severity != "note" and it.rule != "converter-stops"]


def document(folder, name):
    return json.loads((folder / name).read_text())


def stored(path):
    """Each tensor's bytes by its name."""
    data = path.read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    entries = json.loads(data[8 : 8 + length])
    return {name: data[8 + length :][slice(*it["data_offsets"])] for name, it in entries.items() if "dtype" in it}


def sharded(folder, prefix="", files=SHARDS):
    weights = list(tiny.random_weights().items())
    tiny.write_folder(folder, dict(weights))
    (folder / "model.safetensors").unlink()
    for start, file in enumerate(SHARDS):
        tiny.write_safetensors(folder / file, {prefix + name: values for name, values in weights[start::2]})
    places = {prefix + name: files[place % len(files)] for place, (name, _) in enumerate(weights)}
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module._orig_mod.", "base_model.model."])
def test_a_wrapper_is_taken_out_of_the_names_in_a_copy(tmp_path, prefix):
    right, wrapped, out = sharded(tmp_path / "right"), sharded(tmp_path / "wrapped", prefix), tmp_path / "out"
    [command] = tokcheck.check(wrapped).fix_commands
    assert " -o " in command
    assert tokcheck.fix(wrapped, in_place=True).written == ()
    assert rules(tokcheck.fix(wrapped, output=out)) == []
    assert [stored(out / file) for file in SHARDS] == [stored(right / file) for file in SHARDS]
    assert document(out, INDEX) == document(right, INDEX)


def test_names_that_would_collide_are_left(tmp_path):
    weights = tiny.random_weights()
    folder = tiny.write_folder(tmp_path / "m", weights | {f"module.{tiny.EMBEDDING}": weights[tiny.EMBEDDING]})
    assert [it.fix for it in tokcheck.check(folder).findings if it.rule == "tensor-names-wrapped"] == [None]


def test_a_stale_index_is_written_anew(tmp_path):
    right, stale = sharded(tmp_path / "right"), sharded(tmp_path / "stale", files=["model-00001-of-00001.safetensors"])
    assert rules(tokcheck.fix(stale, in_place=True)) == []
    assert document(stale, INDEX)["weight_map"] == document(right, INDEX)["weight_map"]
    tokcheck.undo(stale)
    (stale / SHARDS[1]).unlink()
    assert tokcheck.fix(stale, unsafe=True).edits == ()


def test_a_quantization_that_no_tensor_has(tmp_path):
    folder = tiny.write_folder(tmp_path / "m", tiny.random_weights(), quantization_config={"quant_method": "gptq"})
    assert rules(tokcheck.fix(folder, in_place=True)) == []
    assert "quantization_config" not in document(folder, "config.json")


POOLED = {
    "modules.json": json.dumps(
        [
            {"idx": 0, "path": "", "type": "sentence_transformers.models.Transformer"},
            {"idx": 1, "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
        ]
    ),
    "1_Pooling/config.json": '{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}',
    "sentence_bert_config.json": '{"max_seq_length": 32}',
}


@pytest.mark.parametrize(
    ("fixture", "files"),
    [
        ("bpe", {"generation_config.json": '{"eos_token_id": [636, 634], "do_sample": true, "top_k": 3}'}),
        ("bpe", {"preprocessor_config.json": '{"image_processor_type": "CLIPImageProcessor", "size": null}'}),
        ("wordpiece", POOLED),
    ],
)
def test_lost_files_come_back(tmp_path, fixture, files):
    source = copy_folder(FIXTURES / fixture, tmp_path / "source", files)
    copy = copy_folder(source, tmp_path / "copy", dict.fromkeys(files))
    assert rules(tokcheck.compare(source, copy))
    assert rules(tokcheck.fix(copy, reference=source, in_place=True)) == []
    assert [document(copy, name) for name in files] == [document(source, name) for name in files]
    tokcheck.undo(copy)
    assert not any((copy / name).exists() for name in files)


def test_a_fine_tune_keeps_its_stop_when_it_gets_its_bases_sampling(tmp_path):
    settings = {"generation_config.json": '{"eos_token_id": 634, "top_k": 3}'}
    base = copy_folder(FIXTURES / "bpe", tmp_path / "base", settings)
    tune = copy_folder(FIXTURES / "bpe", tmp_path / "tune", {"generation_config.json": None})
    tokcheck.fix(tune, reference=base, base=True, in_place=True, unsafe=True)
    restored = document(tune, "generation_config.json")
    assert restored["top_k"] == 3
    assert document(FIXTURES / "bpe", "config.json")["eos_token_id"] in restored["eos_token_id"]


def test_a_second_tokenizer_file_is_replaced(tmp_path):
    changed = Planter(tmp_path).model("spm", lambda proto: setattr(proto.normalizer_spec, "add_dummy_prefix", False))
    copy = copy_folder(FIXTURES / "spm", tmp_path / "copy", {"tokenizer.model": changed.read_bytes()})
    assert rules(tokcheck.fix(copy, reference=FIXTURES / "spm", in_place=True)) == []
    assert (copy / "tokenizer.model").read_bytes() == (FIXTURES / "spm/tokenizer.model").read_bytes()


def test_a_template_that_only_processors_find(tmp_path):
    template = document(FIXTURES / "bpe", "tokenizer_config.json")["chat_template"]
    edits = {
        "tokenizer_config.json": lambda config: config.pop("chat_template"),
        "chat_template.json": json.dumps({"chat_template": template}),
    }
    folder = copy_folder(FIXTURES / "bpe", tmp_path / "m", edits)
    assert rules(tokcheck.fix(folder, in_place=True)) == []
    assert (folder / "chat_template.jinja").read_text() == template
