import json

import pytest

import tokcheck
from tests.compare.rules.weights.models import converted, found, random_weights, write_folder, write_gguf
from tests.support import FIXTURES, copy_folder, rewrite_gguf

GRANITE = {
    "logits_scaling": 8.0,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.5,
    "attention_multiplier": 0.25,
}
GRANITE_KEYS = {"logit_scale": 8.0, "embedding_scale": 12.0, "residual_scale": 0.5, "attention.scale": 0.25}


def folder(path, **changes):
    return copy_folder(FIXTURES / "spm", path, {"config.json": lambda config: config.update(changes)})


@pytest.mark.parametrize(
    ("before", "after", "key"),
    [
        ({}, {"hidden_act": "gelu"}, "hidden_act"),
        ({"attention_bias": True}, {}, "attention_bias"),
        ({"rope_theta": 5e5}, {}, "rope_theta"),
        ({"model_type": "olmoe", "num_experts_per_tok": 2}, {"model_type": "olmoe"}, "num_experts_per_tok"),
        ({"model_type": "own", "scale_depth": 1.4}, {"model_type": "own", "scale_depth": 1}, "scale_depth"),
    ],
)
def test_a_key_that_the_class_reads_is_a_warning(tmp_path, before, after, key):
    report = tokcheck.compare(folder(tmp_path / "a", **before), folder(tmp_path / "b", **after))
    finding = found(report, "config-field-mismatch")
    assert (finding.severity, finding.location) == ("warning", f"config.json, {key}")


def test_defaults_and_other_spellings_are_quiet(tmp_path):
    old = folder(tmp_path / "a", rope_theta=1e4, rope_scaling=None, torch_dtype="float16", use_cache=False)
    rope = {"rope_theta": 1e4, "rope_type": "default"}
    new = folder(
        tmp_path / "b", rope_parameters=rope, head_dim=16, num_key_value_heads=4, mlp_bias=False, dtype="float32"
    )
    for pair in ((old, new), (new, old)):
        report = tokcheck.compare(*pair)
        assert not found(report, "config-field-mismatch")
        assert report.pairs[0].verdict == "identical"


def test_an_unknown_key_is_a_note_that_limits_the_verdict(tmp_path):
    report = tokcheck.compare(FIXTURES / "spm", folder(tmp_path, novel_setting=3))
    assert found(report, "config-field-mismatch").severity == "note"
    assert report.pairs[0].verdict == "equivalent"


def test_a_key_with_its_own_rule_is_reported_once(tmp_path):
    report = tokcheck.compare(FIXTURES / "spm", folder(tmp_path, num_hidden_layers=3))
    assert not found(report, "shape-mismatch").consequences
    assert not found(report, "config-field-mismatch")


@pytest.fixture
def granite(tmp_path):
    weights = random_weights()
    plain = write_gguf(tmp_path / "plain.gguf", converted(weights, "granite"), "granite")
    keys = {f"granite.{key}": value for key, value in GRANITE_KEYS.items()}
    return write_folder(tmp_path / "source", weights, "granite", **GRANITE), rewrite_gguf(plain, plain, keys)


@pytest.mark.parametrize("value", [None, 2.0])
@pytest.mark.parametrize("key", [f"granite.{key}" for key in GRANITE_KEYS])
def test_a_scale_must_be_carried(granite, tmp_path, key, value):
    source, good = granite
    bad = rewrite_gguf(good, tmp_path / "bad.gguf", {key: value})
    finding = found(tokcheck.compare(source, bad), "setting-not-carried")
    assert (finding.severity, finding.location, finding.fix) == ("error", key, "safe")
    assert key in found(tokcheck.compare(bad, source), "setting-not-carried").message


def test_a_faithful_conversion_carries_all(granite):
    assert not found(tokcheck.compare(*granite), "setting-not-carried")


@pytest.mark.parametrize(
    ("changes", "severity"),
    [
        ({"granite.residual_scale": None}, "warning"),
        ({"granite.attention.causal": False}, "warning"),
        ({"granite.novel": 1}, "note"),
        ({"granite.attention.causal": True, "general.name": "other", "granite.expert_count": 0}, None),
    ],
)
def test_keys_of_two_ggufs(granite, tmp_path, changes, severity):
    other = rewrite_gguf(granite[1], tmp_path / "other.gguf", changes)
    finding = found(tokcheck.compare(granite[1], other), "gguf-field-mismatch")
    assert (finding and finding.severity) == severity


def test_a_required_key(granite, tmp_path):
    bad = rewrite_gguf(granite[1], tmp_path / "bad.gguf", {"granite.logit_scale": None})
    assert found(tokcheck.check(bad), "key-required").location == "granite.logit_scale"
    assert not found(tokcheck.check(granite[1]), "key-required")


@pytest.mark.parametrize(("pooling", "is_found"), [(None, True), (1, True), (2, False)])
def test_pooling(tmp_path, pooling, is_found):
    modules = json.dumps([{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}])
    files = {"modules.json": modules, "1_Pooling/config.json": '{"pooling_mode_cls_token": true}'}
    source = copy_folder(FIXTURES / "wordpiece", tmp_path / "source", files)
    model = rewrite_gguf(FIXTURES / "wordpiece.gguf", tmp_path / "model.gguf", {"bert.pooling_type": pooling})
    assert bool(found(tokcheck.compare(source, model), "pooling-mismatch")) is is_found
