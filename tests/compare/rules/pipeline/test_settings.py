"""Fields of a tokenizer file that have no rule of their own."""

import pytest

import tokcheck
from tests.compare.expecting import assert_finds, assert_passes
from tests.compare.planting import healthy, id_of, replacing
from tests.compare.variants import updating
from tests.support import problems

TRUNCATION = {"direction": "Right", "max_length": 16, "strategy": "LongestFirst", "stride": 0}


def in_model(**values):
    return lambda document: document["model"].update(values)


def rules_of(report):
    return {finding.rule for finding in report.findings}


def test_a_setting_that_changes_ids_is_named_and_copied(plant):
    planted = plant.json("wordpiece", in_model(max_input_chars_per_word=5))
    finding = assert_finds(healthy("wordpiece"), planted, "tokenizer-setting-mismatch")
    assert finding.evidence["setting"] == "model.max_input_chars_per_word"


def test_a_number_in_a_setting_makes_a_probe_of_that_length(plant):
    planted = plant.json("wordpiece", in_model(max_input_chars_per_word=101))
    assert_finds(healthy("wordpiece", "json"), planted, "tokenizer-setting-mismatch")


def test_a_field_without_an_effect_passes_and_is_not_identical(plant):
    report = assert_passes(healthy("bpe", "gguf"), plant.gguf("bpe", read_by_a_fork=1))
    assert (report.pairs[0].verdict, "tokenizer-field-differs" in rules_of(report)) == ("equivalent", True)


def test_an_option_that_is_only_left_out_is_no_difference(plant):
    planted = plant.json("bpe", lambda document: document["model"].pop("dropout"))
    report = assert_passes(healthy("bpe", "json"), planted)
    assert (report.pairs[0].verdict, "tokenizer-field-differs" in rules_of(report)) == ("identical", False)


def test_an_encoder_that_cuts_texts_at_another_length(plant):
    source = plant.json("wordpiece", updating(truncation=TRUNCATION))
    assert problems(tokcheck.compare(source, healthy("wordpiece", "json"))) == [("length-setting-mismatch", "warning")]
    assert_passes(source, plant.json("wordpiece", updating(truncation=TRUNCATION)))


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [("add_dummy_prefix", False, [("second-tokenizer-mismatch", "warning")]), ("name", "renamed", [])],
)
def test_a_second_tokenizer_file_is_compared_too(plant, field, value, expected):
    model = plant.model("spm", lambda proto: setattr(proto.normalizer_spec, field, value))
    report = tokcheck.compare(healthy("spm"), plant.folder("spm", {"tokenizer.model": model.read_bytes()}))
    assert [found for found in problems(report) if found[0].startswith("second")] == expected


def test_a_template_that_the_reference_lacks(plant):
    bare = plant.gguf("bpe", {"tokenizer.chat_template": None})
    assert problems(tokcheck.compare(bare, healthy("bpe", "gguf"))) == [("template-added", "warning")]
    assert problems(tokcheck.compare(bare, healthy("bpe", "gguf"), base=True)) == []


def test_a_wrong_number_that_changes_no_id_does_not_fail_a_comparison(plant):
    planted = plant.json("bpe", lambda document: document["added_tokens"][-1].update(id=700))
    assert problems(tokcheck.check(planted)) == [("added-id-ignored", "error")]
    assert problems(tokcheck.compare(healthy("bpe", "json"), planted)) == [("added-id-ignored", "warning")]


def test_a_change_to_a_token_that_the_runtime_ignores_does_not_fail(plant):
    planted = plant.gguf("spm", tokens=replacing({id_of("spm", "<0x48>"): "<0x48"}))
    assert tokcheck.compare(healthy("spm", "gguf"), planted).ok


def test_an_entry_that_only_the_side_files_still_hold(plant):
    planted = plant.json("wordpiece", lambda document: document["added_tokens"].pop(), "folder")
    assert problems(tokcheck.compare(healthy("wordpiece"), planted)) == [("added-entry-mismatch", "warning")]
    assert problems(tokcheck.compare(planted, healthy("wordpiece"))) == []


def test_a_post_processor_is_known_by_its_fields(plant):
    planted = plant.json("wordpiece", lambda document: document["post_processor"].pop("type"))
    assert "add-bos-mismatch" not in rules_of(tokcheck.compare(healthy("wordpiece", "json"), planted))


def test_a_flag_that_only_transformers_4_follows(plant):
    planted = plant.folder("spm", {"tokenizer_config.json": updating(add_bos_token=False)})
    assert problems(tokcheck.compare(healthy("spm"), planted)) == [("class-setting-mismatch", "warning")]
