"""The same ids, or the same pair of texts, on both sides."""

import pytest

import tokcheck
from tests.compare.expecting import assert_finds, assert_passes
from tests.compare.planting import healthy

SETTINGS = "tokenizer_config.json"


def step(place, **changes):
    return lambda document: document["decoder"]["decoders"][place].update(changes)


def decoder(**changes):
    return lambda document: document["decoder"].update(changes)


@pytest.mark.parametrize(
    ("base", "edit", "key", "severity"),
    [
        ("spm", step(0, content="_"), "decoder.decoders.0.content", "error"),
        ("spm", step(3, start=0), "decoder.decoders.3.start", "warning"),
        ("bpe", lambda document: document.update(decoder=None), "decoder", "error"),
        ("unigram", decoder(replacement="_"), "decoder.replacement", "error"),
        ("wordpiece", decoder(prefix="@@"), "decoder.prefix", "warning"),
        ("wordpiece", decoder(cleanup=False), "decoder.cleanup", "warning"),
    ],
)
def test_a_changed_decoder_is_named_and_copied(plant, base, edit, key, severity):
    bad = plant.json(base, edit, "folder")
    finding = assert_finds(healthy(base), bad, "decoding-mismatch", severity, proof=False)
    assert f"`{key}`" in finding.evidence["notes"][0]
    assert tokcheck.compare(healthy(base), bad).pairs[0].verdict == "different"


def test_keys_that_the_decoder_does_not_read_change_nothing(plant):
    report = assert_passes(healthy("bpe"), plant.json("bpe", decoder(add_prefix_space=False), "folder"))
    assert report.pairs[0].verdict == "identical"


def test_a_gguf_that_cleans_up_spaces_differently(plant):
    one, other = (plant.gguf("bpe", clean_spaces=value) for value in (False, True))
    assert "clean_spaces" in assert_finds(one, other, "decoding-mismatch", "warning", proof=False).location
    assert_passes(healthy("bpe"), other)


def test_clean_up_on_one_side(plant):
    bad = plant.folder("bpe", {SETTINGS: lambda config: config.update(clean_up_tokenization_spaces=True)})
    assert "`a!= b`" in assert_finds(healthy("bpe"), bad, "space-clean-up-mismatch", "warning", proof=False).message
    assert_passes(bad, bad)


def test_a_flag_that_only_a_side_file_changes(plant):
    bad = plant.folder("bpe", {SETTINGS: lambda config: config["added_tokens_decoder"]["639"].update(special=True)})
    report = tokcheck.compare(healthy("bpe"), bad)
    assert [found.evidence["ids"] for found in report.findings if found.rule == "skipped-tokens-mismatch"] == [[639]]
    assert report.pairs[0].verdict == "different"


def pair_type(document):
    document["post_processor"]["pair"][3]["Sequence"]["type_id"] = 0


def single_type(document):
    document["post_processor"]["single"][1]["Sequence"]["type_id"] = 1


@pytest.mark.parametrize("edit", [pair_type, single_type, lambda document: document["post_processor"]["pair"].pop(2)])
def test_an_encoder_needs_its_pairs_and_type_ids(plant, edit):
    assert_finds(healthy("wordpiece"), plant.json("wordpiece", edit, "folder"), "pair-encoding-mismatch", proof=False)


def test_a_language_model_has_little_use_for_pairs(plant):
    report = tokcheck.compare(healthy("spm"), plant.json("spm", pair_type, "folder"))
    assert [(it.rule, it.severity) for it in report.findings if "pair" in it.rule] == [
        ("pair-encoding-mismatch", "warning")
    ]


@pytest.mark.parametrize(("add_eos", "is_found"), [(True, False), (False, True)])
def test_a_reranker_gguf_must_close_its_second_text(plant, add_eos, is_found):
    keys = {"add_eos_token": add_eos, "add_sep_token": not add_eos, "eos_token_id": 3}
    report = tokcheck.compare(healthy("wordpiece"), plant.gguf("wordpiece", {"bert.pooling_type": 4}, **keys))
    assert ("pair-encoding-mismatch" in [finding.rule for finding in report.findings]) is is_found
