import pytest

import tokcheck
from tests.compare.expecting import assert_finds, assert_passes, proof_text
from tests.compare.planting import BYTE, CONTROL, FORMATS, NORMAL, USER_DEFINED, column, healthy, id_of, replacing


@pytest.mark.parametrize("reference", ["folder", "gguf"])
@pytest.mark.parametrize(
    ("base", "text", "kind", "severity", "proof"),
    [
        ("bpe", "<|im_start|>", NORMAL, "error", True),
        ("bpe", "<think>", NORMAL, "error", True),
        ("bpe", "<think>", CONTROL, "error", False),
        ("bpe", "<|im_start|>", USER_DEFINED, "warning", False),
        ("bpe", "<|im_end|>", NORMAL, "warning", False),
        ("bpe", "boat", USER_DEFINED, "error", True),
        ("spm", "boat", CONTROL, "error", True),
        ("spm", "<0x0A>", NORMAL, "error", False),
    ],
)
def test_wrong_type(plant, reference, base, text, kind, severity, proof):
    planted = plant.retyped(base, text, kind)
    assert_finds(healthy(base, reference), planted, "token-type-mismatch", severity, proof=proof)


@pytest.mark.parametrize("form", ["json", "folder"])
def test_added_token_made_special(plant, form):
    planted = plant.json("bpe", lambda document: document["added_tokens"][-1].update(special=True), form)
    assert_finds(healthy("bpe"), planted, "token-type-mismatch", proof=False)


def test_piece_retyped_in_tokenizer_model(plant):
    planted = plant.model("spm", lambda proto: setattr(proto.pieces[id_of("spm", "boat")], "type", USER_DEFINED))
    assert_finds(healthy("spm", "model"), planted, "token-type-mismatch")


def test_type_that_the_converter_gives_by_shape_passes(plant):
    source = plant.json("bpe", lambda document: document["added_tokens"][-2].update(special=False))
    assert_passes(source, healthy("bpe", "gguf"))


def test_type_derived_from_the_name(plant):
    source, converted = (plant.renamed("bpe", form, {"Quixote": "</s>"}) for form in ("json", "gguf"))
    assert proof_text(assert_finds(source, converted, "token-type-derived", "note", "runtime", fix=None)) == "</s>"
    assert_passes(converted, converted)


@pytest.mark.parametrize("reference", FORMATS["bpe"])
@pytest.mark.parametrize(
    ("merges", "rule"),
    [
        (lambda old: old[:-40], "merges-mismatch"),
        (lambda old: [], "merges-mismatch"),
        (lambda old: [*old, "ĠParis h"], "merges-mismatch"),
        (lambda old: old[::-1], "merges-reordered"),
    ],
    ids=["cut", "empty", "added", "reversed"],
)
def test_merges_in_gguf(plant, reference, merges, rule):
    assert_finds(healthy("bpe", reference), plant.gguf("bpe", merges=merges), rule)


def test_merges_key_absent(plant):
    assert_finds(healthy("bpe"), plant.gguf("bpe", merges=None), "merges-mismatch", proof=False)


@pytest.mark.parametrize(("base", "reference"), [("bpe", "gguf"), *(("spm", form) for form in FORMATS["spm"])])
def test_merges_in_tokenizer_json(plant, base, reference):
    cut = plant.json(base, lambda document: document["model"].update(merges=document["model"]["merges"][:-60]))
    assert_finds(healthy(base, reference), cut, "merges-mismatch")
    reordered = plant.json(base, lambda document: document["model"]["merges"].reverse(), "folder")
    assert_finds(healthy(base, reference), reordered, "merges-reordered")


def test_merges_that_never_compete_may_change_places(plant):
    assert_passes(healthy("bpe"), plant.gguf("bpe", merges=lambda old: [*old[:-2], old[-1], old[-2]]))


@pytest.mark.parametrize("reference", FORMATS["spm"])
@pytest.mark.parametrize("scores", [None, lambda old: [-1e3] * len(old), lambda old: [-score for score in old]])
def test_scores_lost(plant, reference, scores):
    assert_finds(healthy("spm", reference), plant.gguf("spm", scores=scores), "scores-mismatch")


@pytest.mark.parametrize("reference", FORMATS["spm"])
def test_scores_in_the_same_order_pass(plant, reference):
    assert_passes(healthy("spm", reference), plant.gguf("spm", scores=lambda old: [2 * score for score in old]))


@pytest.mark.parametrize("reference", FORMATS["unigram"])
def test_one_unigram_score(plant, reference):
    planted = plant.gguf("unigram", scores=replacing({id_of("unigram", " boats"): -90.0}))
    assert_finds(healthy("unigram", reference), planted, "scores-mismatch", besides=["normalizer-mismatch"])


@pytest.mark.parametrize("reference", FORMATS["spm"])
def test_bpe_run_as_unigram(plant, reference):
    assert_finds(healthy("spm", reference), plant.gguf("spm", model="t5"), "algorithm-mismatch")


@pytest.mark.parametrize("reference", FORMATS["spm"])
def test_sentencepiece_labelled_as_byte_level(plant, reference):
    assert_finds(healthy("spm", reference), plant.gguf("spm", model="gpt2"), "algorithm-mismatch", proof=False)


def test_unigram_run_as_bpe(plant):
    planted = plant.model("unigram", lambda proto: setattr(proto.trainer_spec, "model_type", 2))
    assert_finds(healthy("unigram", "model"), planted, "algorithm-mismatch")


@pytest.mark.parametrize("reference", FORMATS["spm"])
def test_byte_fallback_turned_off(plant, reference):
    planted = plant.json("spm", lambda document: document["model"].update(byte_fallback=False))
    assert assert_finds(healthy("spm", reference), planted, "token-type-mismatch").location == "model.byte_fallback"


def test_type_that_the_format_cannot_hold_has_no_fix(plant):
    assert_finds(plant.retyped("bpe", "boat", BYTE), healthy("bpe"), "token-type-mismatch", proof=False, fix=None)


def test_cuts_with_the_same_score(plant):
    def tied(proto):
        for piece in proto.pieces:
            piece.score = runs.get(piece.piece, piece.score)

    def in_gguf(scores):
        return [runs.get(text, score) for text, score in zip(texts, scores, strict=True)]

    texts, runs = column("unigram", "tokens"), {"0": -1.1, "000": -2.3}
    source, converted = plant.model("unigram", tied), plant.gguf("unigram", scores=in_gguf)
    assert_finds(source, converted, "score-tie", "note", "runtime", fix=None)


def test_a_tie_is_found_by_the_vocabularys_own_runs_and_only_between_two_libraries():
    [tie] = tokcheck.compare(healthy("unigram", "model"), healthy("unigram"), select="score-tie").findings
    assert (tie.severity, "000" in tie.evidence["counterexample"]["text"]) == ("note", True)
    assert not tokcheck.compare(healthy("unigram"), healthy("unigram"), select="score-tie").findings
