"""Rope settings, against llama.cpp's converter, transformers 4 and mlx-lm."""

import json
import subprocess
import sys

import pytest
from gguf import GGUFReader

import tokcheck
from tests.conformance.conftest import require_modules
from tests.conformance.real_llama import RealLlama
from tests.conformance.tiny_models import tiny_gguf, tiny_model
from tests.support import copy_folder, problems, read_gguf
from tokcheck.knowledge.families import BY_MODEL_TYPE

ORIGINAL = {"original_max_position_embeddings": 128}
LISTS = {"long_factor": [1.0 + i for i in range(8)], "short_factor": [1.0 + i / 10 for i in range(8)]}
SCALINGS = {
    "theta": {"rope_type": "default", "rope_theta": 100000.0},
    "linear": {"rope_type": "linear", "factor": 4.0},
    "yarn": {"rope_type": "yarn", "factor": 4.0, **ORIGINAL},
    "llama3": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
}
RULES = {"theta": "rope-theta-mismatch", "llama3": "rope-factors-mismatch"}


def llama(name):
    return tiny_model("llama", rope_parameters={"rope_theta": 10000.0, **SCALINGS[name]})


def phi3(**changes):
    return tiny_model("phi3", **ORIGINAL, rope_parameters={"rope_type": "longrope", **LISTS, **changes})


def rope_problems(report):
    return [problem for problem in problems(report) if problem[0].startswith("rope")]


def rope_of(path):
    keys = {key: pytest.approx(value) for key, value in read_gguf(path).items() if ".rope." in key}
    return keys, {t.name: pytest.approx(t.data.tolist()) for t in GGUFReader(path).tensors if "rope" in t.name}


def assert_repaired(folder, file, output):
    assert tokcheck.fix(file, reference=folder, output=output, unsafe=True).ok
    keys, tensors = rope_of(tiny_gguf(folder))
    assert {key: value for key, value in read_gguf(output).items() if ".rope." in key} == keys
    assert {t.name: t.data.tolist() for t in GGUFReader(output).tensors if "rope" in t.name} == tensors
    RealLlama(output, vocab_only=False).close()


@pytest.mark.parametrize("name", SCALINGS)
def test_a_setting_lost_in_conversion_is_restored_as_the_converter_writes_it(name, tmp_path):
    folder, unscaled = llama(name), tiny_gguf(tiny_model("llama"))
    assert rope_problems(tokcheck.compare(folder, tiny_gguf(folder))) == []
    for reference in (folder, tiny_gguf(folder)):
        assert rope_problems(tokcheck.compare(reference, unscaled)) == [
            (RULES.get(name, "rope-scaling-mismatch"), "error")
        ]
    assert not tokcheck.compare(tiny_model("llama"), tiny_gguf(folder)).ok
    assert_repaired(folder, unscaled, tmp_path / "fixed.gguf")


def test_stale_phi3_factors_are_rewritten(tmp_path):
    folder, stale = phi3(), tiny_gguf(phi3(long_factor=[2.0] * 8))
    assert rope_problems(tokcheck.compare(folder, tiny_gguf(folder))) == []
    assert rope_problems(tokcheck.compare(folder, stale)) == [("rope-factors-mismatch", "error")]
    assert_repaired(folder, stale, tmp_path / "fixed.gguf")


def test_missing_phi3_factors_are_found_alone_and_added(tmp_path):
    bare = tiny_gguf(tiny_model("phi3", **ORIGINAL))
    assert rope_problems(tokcheck.check(bare)) == [("rope-factors-missing", "warning")]
    assert len(rope_problems(tokcheck.compare(phi3(), bare))) == 1
    assert_repaired(phi3(), bare, tmp_path / "fixed.gguf")


@pytest.mark.parametrize("name", [*SCALINGS, "longrope"])
def test_transformers_4_reads_the_repaired_config(name, transformers4_python, tmp_path):
    folder = phi3() if name == "longrope" else llama(name)
    assert rope_problems(tokcheck.check(folder)) == [("rope-parameters-unread", "warning")]
    fixed = tmp_path / "fixed"
    assert rope_problems(tokcheck.fix(folder, output=fixed, select=["rope-parameters-unread"])) == []
    script = (
        "import json, sys, transformers as t; "
        "print(json.dumps([[c.rope_theta, c.rope_scaling] for c in map(t.AutoConfig.from_pretrained, sys.argv[1:])]))"
    )
    before, after = json.loads(subprocess.check_output([transformers4_python, "-c", script, folder, fixed]))
    meant = json.loads((folder / "config.json").read_text())["rope_parameters"]
    assert before == [10000.0, None]
    assert (after[0], (after[1] or {"type": "default"})["type"]) == (meant["rope_theta"], meant["rope_type"])
    assert rope_of(tiny_gguf(fixed))[0].keys() == rope_of(tiny_gguf(folder))[0].keys()
    assert rope_problems(tokcheck.compare(folder, tiny_gguf(fixed))) == []


@pytest.mark.parametrize("version", [4, 5])
def test_no_known_class_scales_by_default(version, transformers4_python):
    script = (
        "import json, sys, transformers as t; "
        "configs = {n: t.AutoConfig.for_model(n).get_text_config() for n in sys.argv[1:] if n in t.CONFIG_MAPPING}; "
        "print(json.dumps({n: getattr(c, 'rope_scaling', None) or {} for n, c in configs.items()}))"
    )
    python = transformers4_python if version == 4 else sys.executable
    blocks = json.loads(subprocess.check_output([python, "-c", script, "gpt_oss", *BY_MODEL_TYPE]))
    types = {name: block.get("full_attention", block).get("rope_type", "default") for name, block in blocks.items()}
    assert {name: kind for name, kind in types.items() if kind != "default"} == {"gpt_oss": "yarn"}
    assert version == 4 or types.keys() >= BY_MODEL_TYPE.keys()


def test_scaling_deleted_from_a_config_is_restored(tmp_path):
    def with_old_keys(config):
        block = config.pop("rope_parameters")
        config.update(rope_theta=block.pop("rope_theta"), rope_scaling=block)

    source = copy_folder(llama("llama3"), tmp_path / "source", {"config.json": with_old_keys})
    copy = copy_folder(source, tmp_path / "copy", {"config.json": lambda config: config.pop("rope_scaling")})
    assert rope_of(tiny_gguf(copy))[1] == {}
    assert rope_problems(tokcheck.compare(copy, tiny_gguf(copy))) == []
    assert rope_problems(tokcheck.compare(source, copy)) == [("rope-scaling-mismatch", "error")]
    assert tokcheck.fix(copy, reference=source, output=tmp_path / "fixed").ok
    assert rope_of(tiny_gguf(tmp_path / "fixed"))[1].keys() == {"rope_freqs.weight"}


def test_mlx_lm_runs_at_the_right_theta_only_after_the_repair(tmp_path):
    require_modules("mlx_lm")
    import mlx_lm
    from mlx_lm.utils import load_model

    source = copy_folder(llama("theta"), tmp_path / "source")
    converted, fixed = tmp_path / "mlx", tmp_path / "fixed"
    mlx_lm.convert(str(source), str(converted))
    assert rope_problems(tokcheck.compare(source, converted)) == [("rope-parameters-unread", "error")]
    tokcheck.fix(converted, output=fixed, select=["rope-parameters-unread"])
    assert [load_model(folder)[0].args.rope_theta for folder in (converted, fixed)] == [10000, 100000]
