"""Config rules on models built here. The EXL2 and EXL3 folders follow the documented layout: no tool made them."""

import json

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, read_gguf

LISTS = {"long_factor": [2.0] * 8, "short_factor": [1.5] * 8}
PHI3 = {"model_type": "phi3", "original_max_position_embeddings": 128, "rope_theta": 10000.0}
GPT_OSS_YARN = {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0, "truncate": False}
GPT_OSS_YARN |= {"original_max_position_embeddings": 4096}
INDEX = json.dumps({"weight_map": {"model.embed_tokens.weight": "model-00001-of-00002.safetensors"}})


def safetensors(layers=2, saved_by="pt"):
    shapes = {f"model.layers.{n}.self_attn.o_proj.weight": (64, 64) for n in range(layers)}
    header, data = {"__metadata__": {"format": saved_by}}, b""
    for name, shape in shapes.items():
        values = np.ones(shape, "f4").tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def folder(path, files=None, **config):
    files = files or {"model.safetensors": safetensors()}
    return copy_folder(FIXTURES / "spm", path, {"config.json": lambda old: old.update(config), **files})


def exl2(path, version, files=None, **config):
    files = {"model.safetensors.index.json": INDEX, **(files or {"output.safetensors": safetensors()})}
    return folder(path, files, quantization_config={"quant_method": "exl2", "version": version}, **config)


def llama_gguf(path, parts=("attn_output",), keys=None):
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in {**read_gguf(FIXTURES / "spm.gguf"), **(keys or {})}.items():
        if key != "general.architecture":
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind)
    for name in (f"blk.{n}.{part}.weight" for n in range(2) for part in parts):
        writer.add_tensor(name, np.ones((64, 64), "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("source", "copy", "problem"),
    [
        ({}, {"num_attention_heads": 8}, ("shape-mismatch", "error")),
        ({}, {"num_hidden_layers": 3}, ("shape-mismatch", "error")),
        ({}, {"rms_norm_eps": 1e-6}, ("epsilon-mismatch", "error")),
        ({}, {"max_position_embeddings": 256}, ("context-mismatch", "warning")),
        ({"sliding_window": 64}, {"sliding_window": None}, ("sliding-window-mismatch", "error")),
        ({"rope_theta": 1e5}, {"rope_theta": 1e4}, ("rope-theta-mismatch", "error")),
        ({"rope_scaling": {"type": "linear", "factor": 4}}, {"rope_scaling": None}, ("rope-scaling-mismatch", "error")),
        ({"rope_scaling": {"type": "linear", "factor": 4}}, {}, ("rope-scaling-mismatch", "error")),
        ({}, {"rope_scaling": {"type": "linear", "factor": 4}}, ("rope-scaling-mismatch", "error")),
        (
            {**PHI3, "rope_scaling": {"type": "longrope", **LISTS}},
            {**PHI3, "rope_scaling": {"type": "su", **LISTS, "long_factor": [3.0] * 8}},
            ("rope-factors-mismatch", "error"),
        ),
    ],
)
def test_drift_between_folders_is_named_and_repaired(source, copy, problem, tmp_path):
    reference, candidate = folder(tmp_path / "new", **source), folder(tmp_path / "old", **copy)
    assert problems(tokcheck.compare(reference, candidate)) == [problem]
    assert problems(tokcheck.fix(candidate, reference=reference, in_place=True)) == []
    written, wanted = (json.loads((path / "config.json").read_text()) for path in (candidate, reference))
    assert written == wanted


@pytest.mark.parametrize(
    ("source", "copy"),
    [
        ({"rope_theta": 1e4, "num_key_value_heads": 4}, {}),
        ({}, {"model_type": "mistral", "num_key_value_heads": 4, "sliding_window": None}),
        ({"rope_scaling": None}, {"rope_scaling": {"type": "linear", "factor": 1.0}}),
        ({"rope_scaling": None}, {}),
        ({"model_type": "gpt_oss", "rope_scaling": GPT_OSS_YARN}, {"model_type": "gpt_oss"}),
        ({"sliding_window": 512}, {"sliding_window": None}),
        (
            {**PHI3, "rope_scaling": {"type": "su", **LISTS}},
            {**PHI3, "rope_scaling": {"rope_type": "longrope", **LISTS}},
        ),
        ({"rope_theta": 1e5}, {"rope_theta": 1e5, "rope_parameters": {"rope_theta": 1e5}}),
        ({}, {"rope_parameters": {"rope_theta": 1e4, "rope_type": "default"}}),
    ],
)
def test_look_alikes_pass(source, copy, tmp_path):
    # Another model type can make transformers 5 choose another tokenizer class, which is not the point here.
    sides = folder(tmp_path / "a", **source), folder(tmp_path / "b", **copy)
    assert problems(tokcheck.compare(*sides, ignore="class-setting-mismatch")) == []


def test_another_architecture_fails_and_an_unknown_one_is_skipped(tmp_path):
    file = llama_gguf(tmp_path / "m.gguf")
    assert problems(tokcheck.compare(folder(tmp_path / "llama"), file)) == []
    gemma = folder(tmp_path / "gemma", model_type="gemma")
    assert problems(tokcheck.compare(gemma, file)) == [("architecture-mismatch", "error")]
    assert tokcheck.compare(gemma, FIXTURES / "spm.gguf").ok
    novel = folder(tmp_path / "novel", model_type="novel", architectures=["NovelForCausalLM"], rms_norm_eps=1.0)
    report = tokcheck.compare(novel, file)
    assert report.ok
    assert "`novel`" in {skip.rule: skip.reason for skip in report.skipped}["epsilon-mismatch"]


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"parts": ("attn_output", "post_ffw_norm")}, "architecture-mislabelled"),
        ({"keys": {"llama.block_count": 3}}, "layer-count-wrong"),
        ({"keys": {"llama.embedding_length": 128}}, "tensor-shape-wrong"),
        ({"keys": {"llama.rope.scaling.type": "longrope"}}, "rope-factors-missing"),
    ],
)
def test_a_gguf_that_contradicts_its_tensors(changes, rule, tmp_path):
    assert problems(tokcheck.check(llama_gguf(tmp_path / "m.gguf", **changes))) == [(rule, "error")]


@pytest.mark.parametrize(
    ("version", "block", "expected"),
    [
        ("0.1.6", {"type": "longrope"}, [("rope-type-unread", "warning")]),
        ("0.1.6", {"type": "su"}, []),
        ("0.1.10", {"type": "longrope"}, []),
        ("0.3.2", {"type": "longrope", "rope_type": "longrope"}, [("rope-type-unread", "error")]),
    ],
)
def test_phi3_in_the_documented_exl2_layout(version, block, expected, tmp_path):
    source = folder(tmp_path / "source", **PHI3, rope_scaling={"type": "longrope", **LISTS})
    converted = exl2(tmp_path / "exl2", version, **PHI3, rope_scaling={**block, **LISTS})
    assert problems(tokcheck.check(converted)) == problems(tokcheck.compare(source, converted)) == expected


def test_a_lost_part_of_an_exl2_folder_is_still_missed(tmp_path):
    report = tokcheck.check(exl2(tmp_path, "0.3.2", {"output-00001-of-00002.safetensors": safetensors()}))
    assert problems(report) == [("shard-missing", "error")]
    assert report.findings[0].evidence["files"] == ["output-00002-of-00002.safetensors"]


@pytest.mark.parametrize(("kind", "expected"), [("dynamic", [("rope-type-unread", "error")]), ("linear", [])])
def test_rope_types_in_the_documented_exl3_layout(kind, expected, tmp_path):
    path = folder(tmp_path, quantization_config={"quant_method": "exl3"}, rope_scaling={"type": kind, "factor": 2.0})
    assert problems(tokcheck.check(path)) == expected


@pytest.mark.parametrize(
    ("saved_by", "model_type", "severities"),
    [("pt", "llama", ["warning"]), ("mlx", "llama", ["error"]), ("mlx", "qwen3", [])],
)
def test_rope_parameters_alone(saved_by, model_type, severities, tmp_path):
    files = {"model.safetensors": safetensors(saved_by=saved_by)}
    path = folder(tmp_path, files, model_type=model_type, rope_parameters={"rope_theta": 1e5})
    assert [level for rule, level in problems(tokcheck.check(path)) if rule == "rope-parameters-unread"] == severities


ODD = st.sampled_from([None, 0, 1, -1, 2, 0.5, 1e300, 10**30, True, "x", [], [0], [1.5, 2], {}])
BLOCK = st.fixed_dictionaries(
    {"type": st.sampled_from(["linear", "yarn", "llama3", "su", "dynamic", "x", 3])},
    optional=dict.fromkeys(["factor", "rope_theta", "original_max_position_embeddings", "full_attention", *LISTS], ODD),
)
LOOSE = ["num_hidden_layers", "num_attention_heads", "head_dim", "rope_theta", "max_position_embeddings", "text_config"]


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        {"rope_scaling": BLOCK | ODD}, optional={"rope_parameters": BLOCK, **dict.fromkeys(LOOSE, ODD)}
    )
)
def test_odd_configs_get_a_report(tmp_path_factory, config):
    root = tmp_path_factory.mktemp("odd")
    odd, file = folder(root / "odd", **config), llama_gguf(root / "m.gguf")
    for report in (tokcheck.compare(odd, file), tokcheck.compare(file, odd)):
        assert not report.errors
