"""A side file's field that changes behaviour is reported by its key, and one that does not is quiet."""

import pytest

import tokcheck
from tests.compare.rules.configs.changing import CONFIG, GENERATION, POOLED, POOLING, SETTINGS, folder_with
from tests.support import problems

PREPROCESSOR = "preprocessor_config.json"
PIXELS = {"max_pixels": 100, "image_processor_type": "Qwen2VLImageProcessor"}


def compared(tmp_path, base, shared, change, **options):
    reference = folder_with(tmp_path / "reference", base, shared)
    return tokcheck.compare(reference, folder_with(tmp_path / "candidate", base, shared, change), **options)


@pytest.mark.parametrize(
    ("rule", "severity", "base", "shared", "file", "key", "value"),
    [
        ("tokenizer-config", "warning", "bpe", {}, SETTINGS, "padding_side", "left"),
        ("tokenizer-config", "warning", "spm", {}, SETTINGS, "padding_side", "right"),
        ("tokenizer-config", "warning", "bpe", {}, SETTINGS, "model_max_length", ...),
        ("tokenizer-config", "warning", "bpe", {}, SETTINGS, "pad_token", ...),
        ("class-setting", "error", "bpe", {}, SETTINGS, "split_special_tokens", True),
        ("tokenizer-config", "warning", "bpe", {SETTINGS: {"novel": 1}}, SETTINGS, "novel", 2),
        ("generation-config", "warning", "spm", {}, GENERATION, "repetition_penalty", 1.1),
        ("generation-config", "error", "unigram", {}, CONFIG, "decoder_start_token_id", 1),
        ("config-id", "warning", "bpe", {}, CONFIG, "pad_token_id", 638),
        ("config-id", "error", "bpe", {CONFIG: {"image_token_id": 638}}, CONFIG, "image_token_id", 639),
        ("processor-config", "warning", "bpe", {PREPROCESSOR: PIXELS}, PREPROCESSOR, "max_pixels", 50),
        ("sentence-config", "error", "wordpiece", POOLED, POOLING, "pooling_mode_cls_token", True),
        ("sentence-config", "warning", "wordpiece", POOLED, "sentence_bert_config.json", "max_seq_length", 8),
    ],
)
def test_a_change_is_named(tmp_path, rule, severity, base, shared, file, key, value):
    report = compared(tmp_path, base, shared, {file: {key: value}})
    assert problems(report) == [(f"{rule}-mismatch", severity)]
    assert key in report.findings[0].message
    assert report.pairs[0].verdict != "identical"


@pytest.mark.parametrize(
    ("base", "shared", "change"),
    [
        ("spm", {}, {SETTINGS: {"padding_side": "left", "split_special_tokens": False, "name_or_path": "x"}}),
        ("spm", {}, {GENERATION: {"top_k": 50, "do_sample": False, "transformers_version": "5.0.0"}}),
        ("bpe", {SETTINGS: {"model_max_length": ...}}, {SETTINGS: {"model_max_length": int(1e30)}}),
        ("bpe", {CONFIG: {"image_token_index": 638}}, {CONFIG: {"image_token_index": ..., "image_token_id": 638}}),
        ("unigram", {}, {GENERATION: {"decoder_start_token_id": 0, "eos_token_id": 1, "pad_token_id": 0}}),
        ("bpe", {PREPROCESSOR: PIXELS}, {"processor_config.json": {"image_processor": PIXELS}}),
        ("wordpiece", POOLED, {POOLING: {"pooling_mode": "mean", "pooling_mode_mean_tokens": ...}}),
    ],
)
def test_another_spelling_of_the_same_settings_is_identical(tmp_path, base, shared, change):
    report = compared(tmp_path, base, shared, change)
    assert (problems(report), report.pairs[0].verdict) == ([], "identical")


def test_an_unknown_key_on_one_side_is_a_note_that_limits_the_verdict(tmp_path):
    report = compared(tmp_path, "bpe", {}, {SETTINGS: {"novel": 1}})
    assert (problems(report), report.pairs[0].verdict) == ([], "equivalent")


def test_a_role_that_has_its_own_rule_is_reported_once(tmp_path):
    report = compared(tmp_path, "bpe", {}, {SETTINGS: {"pad_token": "<|reserved_0|>"}})
    assert problems(report) == [("special-id-mismatch", "warning")]
    assert not report.findings[0].consequences
