"""Each law fires on a broken folder, and passes the healthy folder that is nearest to it."""

import json

import pytest

import tokcheck
from tests.compare.rules.configs.changing import CONFIG, GENERATION, POOLED, POOLING, SETTINGS, folder_with
from tests.support import problems

LLAVA = {"model_type": "llava", "architectures": ["LlavaForConditionalGeneration"]}
IMAGE = {SETTINGS: {"image_token": "<|reserved_0|>"}}
MASKED = {CONFIG: {"architectures": ["BertForMaskedLM"]}}
REWARD = {"architectures": ["LlamaForSequenceClassification"]}
INPUTS = ["input_ids", "token_type_ids", "attention_mask"]


def law(rule, severity, base, file, broken, healthy, shared=None):
    return pytest.param(rule, severity, base, file, broken, healthy, shared or {}, id=f"{rule}-{'-'.join(broken)}")


def values(rule, severity, base, file, key, broken, healthy, shared=None):
    return law(rule, severity, base, file, {key: broken}, {key: healthy}, shared)


LAWS = [
    values("eos-id-stale", "error", "spm", GENERATION, "eos_token_id", 1, 2),
    values("eos-id-stale", "warning", "spm", CONFIG, "eos_token_id", 1, 2),
    values("eos-id-hidden", "warning", "spm", GENERATION, "eos_token_id", ..., 2),
    values("id-out-of-range", "error", "bpe", CONFIG, "pad_token_id", 640, 639),
    values("config-id-unknown", "error", "bpe", GENERATION, "bad_words_ids", [[5, 999]], [[5, 6]]),
    values(
        "config-id-unknown",
        "warning",
        "bpe",
        CONFIG,
        "extra",
        {"x_token_id": 999},
        {"vocab_size": 1000, "x_token_id": 999},
    ),
    values("config-id-stale", "error", "bpe", CONFIG, "image_token_index", 637, 638, IMAGE),
    values("config-id-stale", "warning", "bpe", GENERATION, "pad_token_id", 40, 638),
    values("config-id-stale", "warning", "unigram", CONFIG, "decoder_start_token_id", 40, 0),
    values("config-token-unknown", "warning", "bpe", SETTINGS, "additional_special_tokens", ["<new>"], ["<|pad|>"]),
    values("config-token-unknown", "warning", "bpe", "processor_config.json", "image_token", "<image>", "<|pad|>"),
    values("decoder-start-missing", "error", "unigram", CONFIG, "decoder_start_token_id", ..., 0),
    law(
        "decoder-start-missing",
        "error",
        "unigram",
        GENERATION,
        {"eos_token_id": 1},
        {"eos_token_id": 1, "bos_token_id": 0},
    ),
    values("max-length-unsafe", "warning", "wordpiece", SETTINGS, "model_max_length", int(1e30), 128),
    values("max-length-unsafe", "warning", "wordpiece", "sentence_bert_config.json", "max_seq_length", 513, 512),
    values("model-inputs-wrong", "warning", "bpe", SETTINGS, "model_input_names", INPUTS, INPUTS[::2]),
    values("model-inputs-wrong", "warning", "wordpiece", SETTINGS, "model_input_names", INPUTS[:2], INPUTS),
    values("model-inputs-wrong", "warning", "bpe", CONFIG, "transformers_version", "4.44.0", "5.0.0"),
    values("needed-token-missing", "warning", "wordpiece", SETTINGS, "mask_token", None, ..., MASKED),
    values("needed-token-missing", "warning", "wordpiece", SETTINGS, "pad_token", None, ...),
    law("needed-token-missing", "warning", "bpe", CONFIG, {"pad_token_id": None, **REWARD}, REWARD),
    values("config-value-refused", "error", "bpe", SETTINGS, "padding_side", "Left", "left"),
    values("config-value-refused", "error", "bpe", SETTINGS, "model_max_length", 512.0, 1e30),
    values("config-value-refused", "error", "bpe", CONFIG, "torch_dtype", "bf16", "bfloat16"),
    values("config-value-refused", "error", "bpe", CONFIG, "num_key_value_heads", 3, 2),
    values("config-value-refused", "error", "bpe", CONFIG, "id2label", {"a": "b"}, {"0": "b"}),
    values(
        "config-value-refused",
        "error",
        "bpe",
        CONFIG,
        "rope_scaling",
        {"type": "linear"},
        {"type": "linear", "factor": 2.0},
    ),
    values("config-value-refused", "error", "wordpiece", POOLING, "pooling_mode_mean_tokens", False, True, POOLED),
    values(
        "generation-value-refused",
        "error",
        "bpe",
        GENERATION,
        "temperature",
        0.0,
        0.1,
        {GENERATION: {"do_sample": True}},
    ),
    values("generation-value-refused", "error", "bpe", GENERATION, "repetition_penalty", 2, 2.0),
    values(
        "generation-flags-unused", "warning", "spm", GENERATION, "do_sample", False, True, {GENERATION: {"top_p": 0.6}}
    ),
    values("generation-flags-unused", "warning", "spm", GENERATION, "length_penalty", 2.0, 1.0),
]


def found_by(rule, folder):
    return [severity for name, severity in problems(tokcheck.check(folder, select=[rule])) if name == rule]


@pytest.mark.parametrize(("rule", "severity", "base", "file", "broken", "healthy", "shared"), LAWS)
def test_law(tmp_path, rule, severity, base, file, broken, healthy, shared):
    assert found_by(rule, folder_with(tmp_path / "bad", base, shared, {file: broken})) == [severity]
    assert found_by(rule, folder_with(tmp_path / "good", base, shared, {file: healthy})) == []


def test_stale_ids_are_one_finding_whose_repair_drops_the_old_stop(tmp_path):
    ids = {"bos_token_id": 0, "eos_token_id": 1}
    folder = folder_with(tmp_path / "bad", "spm", {CONFIG: ids, GENERATION: ids})
    assert problems(tokcheck.check(folder)) == [("eos-id-stale", "error")]
    tokcheck.fix(folder, in_place=True, unsafe=True)
    repaired = json.loads((folder / GENERATION).read_text())
    assert (repaired["bos_token_id"], repaired["eos_token_id"]) == (1, 2)


@pytest.mark.parametrize(
    ("rule", "severity", "config", "file"),
    [
        ("config-file-missing", "error", {"model_type": "own", "auto_map": {"AutoModel": "own.Model"}}, "own.py"),
        ("processor-config-missing", "warning", {**LLAVA, "vision_config": {"a": 1}}, "preprocessor_config.json"),
    ],
)
def test_a_file_that_the_config_calls_for(tmp_path, rule, severity, config, file):
    folder = folder_with(tmp_path, "bpe", {CONFIG: config})
    (folder / "pytorch_model.bin").touch()
    assert found_by(rule, folder) == [severity]
    (folder / file).write_text("{}")
    assert found_by(rule, folder) == []


def test_a_module_needs_its_folder(tmp_path):
    folder = folder_with(tmp_path, "wordpiece", POOLED)
    assert found_by("config-file-missing", folder) == []
    (folder / POOLING).unlink()
    assert found_by("config-file-missing", folder) == ["error"]
