import pytest

from tests.compare.expecting import assert_finds, assert_passes
from tests.compare.planting import CONTROL, FORMATS, healthy, id_of

LIMITS = ["normalizer-mismatch"]


def setting(**values):
    return lambda document: document.update(values)


@pytest.mark.parametrize("reference", FORMATS["spm"])
def test_bos_id(plant, reference):
    planted = plant.gguf("spm", bos_token_id=0)
    assert_finds(healthy("spm", reference), planted, "bos-mismatch", proof=reference != "model")


def test_bos_id_left_to_a_wrong_default(plant):
    assert_finds(healthy("bpe"), plant.gguf("bpe", bos_token_id=None), "bos-mismatch")


def test_ids_and_flags_left_to_the_right_default(plant):
    assert_passes(healthy("spm"), plant.gguf("spm", bos_token_id=None, eos_token_id=None, add_bos_token=None))
    assert_passes(healthy("bpe"), plant.gguf("bpe", add_bos_token=None, add_eos_token=None))


@pytest.mark.parametrize("form", ["json", "folder"])
def test_post_processor_adds_another_bos(plant, form):
    def edit(document):
        document["post_processor"]["special_tokens"]["<s>"]["ids"] = [2]

    assert_finds(healthy("spm", "gguf"), plant.json("spm", edit, form), "bos-mismatch")


def test_second_leading_token_is_left_to_the_user(plant):
    def edit(document):
        document["post_processor"]["special_tokens"]["<s>"].update(ids=[1, 2], tokens=["<s>", "</s>"])

    source, converted = plant.json("spm", edit), healthy("spm", "gguf")
    assert "in the prompt" in assert_finds(source, converted, "bos-mismatch", "warning", "runtime", fix=None).help


@pytest.mark.parametrize(
    ("base", "reference"), [("bpe", "folder"), ("bpe", "gguf"), ("spm", "folder"), ("spm", "model")]
)
def test_eos_is_ordinary_text(plant, base, reference):
    assert_finds(healthy(base, reference), plant.gguf(base, eos_token_id=id_of(base, ",")), "eos-mismatch", proof=False)


def test_eos_is_another_stop(plant):
    assert_finds(healthy("bpe"), plant.gguf("bpe", eos_token_id=634), "eos-mismatch", "warning", proof=False)


@pytest.mark.parametrize("reference", ["folder", "gguf"])
def test_eos_reset_in_a_folder(plant, reference):
    planted = plant.folder("bpe", {"tokenizer_config.json": setting(eos_token="<|pad|>")})
    assert_finds(healthy("bpe", reference), planted, "eos-mismatch", proof=False)


def test_pad_id(plant):
    planted = plant.gguf("bpe", padding_token_id=638)
    assert_finds(healthy("bpe"), planted, "special-id-mismatch", "warning", proof=False)
    assert_passes(healthy("bpe"), plant.gguf("bpe", padding_token_id=None))


def test_unknown_id_that_the_runtime_emits(plant):
    planted = plant.gguf("unigram", unknown_token_id=1)
    assert_finds(healthy("unigram"), planted, "special-id-mismatch", besides=LIMITS)


def test_separator_that_ends_every_input(plant):
    planted = plant.gguf("wordpiece", seperator_token_id=4)
    assert_finds(healthy("wordpiece"), planted, "special-id-mismatch", besides=LIMITS)


@pytest.mark.parametrize("base", ["bpe", "spm"])
@pytest.mark.parametrize("reference", ["folder", "json", "gguf"])
def test_flags_in_gguf(plant, base, reference):
    assert_finds(healthy(base, reference), plant.gguf(base, add_bos_token=False), "add-bos-mismatch")
    assert_finds(healthy(base, reference), plant.gguf(base, add_eos_token=True), "add-eos-mismatch")


@pytest.mark.parametrize("form", ["json", "folder"])
def test_post_processor_lost(plant, form):
    assert_finds(healthy("bpe", "gguf"), plant.json("bpe", setting(post_processor=None), form), "add-bos-mismatch")


def test_flag_on_which_transformers_versions_disagree(plant):
    source = plant.json("spm", setting(post_processor=None), "folder")
    assert_finds(source, healthy("spm", "gguf"), "add-bos-mismatch", "warning", fix="unsafe")


def test_tokenizer_model_alone_states_no_flags(plant):
    assert_passes(healthy("spm", "model"), plant.gguf("spm", add_bos_token=False))


def test_stop_token_lost(plant):
    source = plant.folder("bpe", {"generation_config.json": setting(eos_token_id=[636, 634, 638])})
    finding = assert_finds(source, healthy("bpe", "gguf"), "stop-token-lost", proof=False)
    assert finding.evidence["lost"] == [638]
    assert_finds(source, healthy("bpe"), "stop-token-lost", proof=False)
    assert_passes(source, plant.gguf("bpe", eom_token_id=638))


def test_more_stops_than_a_gguf_has_room_for(plant):
    source = plant.folder("bpe", {"generation_config.json": setting(eos_token_id=[636, 634, 633, 637, 638])})
    finding = assert_finds(source, healthy("bpe", "gguf"), "stop-token-lost", proof=False, fix=None)
    assert "room" in finding.help


def test_stop_token_added(plant):
    comma = id_of("bpe", ",")
    assert_finds(healthy("bpe"), plant.gguf("bpe", eot_token_id=comma), "stop-token-added", proof=False)
    planted = plant.folder("bpe", {"generation_config.json": setting(eos_token_id=[636, 634, comma])})
    assert_finds(healthy("bpe"), planted, "stop-token-added", proof=False)
    planted = plant.gguf("bpe", eot_token_id=638)
    assert_finds(healthy("bpe"), planted, "stop-token-added", "warning", proof=False, fix="unsafe")
    assert_passes(healthy("bpe"), plant.gguf("bpe", eot_token_id=634))


def test_stop_derived_from_the_name(plant):
    source = plant.folder("bpe", {"generation_config.json": setting(eos_token_id=636)})
    assert_finds(source, healthy("bpe", "gguf"), "stop-token-derived", "note", "runtime", proof=False, fix=None)


def test_infill_id(plant):
    source = plant.spliced("bpe", 638, 639, ("<|fim_prefix|>", CONTROL))
    assert_finds(source, plant.gguf(source, fim_pre_token_id=635), "special-id-mismatch", proof=False)
    assert_passes(source, plant.gguf(source, fim_pre_token_id=638))
