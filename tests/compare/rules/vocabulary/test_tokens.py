from itertools import product

import pytest

import tokcheck
from tests.compare.expecting import assert_finds, assert_passes, proof_text
from tests.compare.planting import CONTROL, FORMATS, NORMAL, UNUSED, healthy, id_of, spelled

MERGING = ("bpe", "spm")
PAIRS = [(base, *forms) for base in MERGING for forms in product(FORMATS[base], repeat=2)]
# The libraries treat a typed `▁`, and BERT's enclosing marks, each in its own way.
LIMITS = ["normalizer-mismatch"]


@pytest.mark.parametrize(("base", "one", "other"), [(b, *f) for b in FORMATS for f in product(FORMATS[b], repeat=2)])
def test_one_tokenizer_in_two_formats_passes(base, one, other):
    assert assert_passes(healthy(base, one), healthy(base, other), () if base in MERGING else LIMITS).ok


@pytest.mark.parametrize(("base", "reference", "candidate"), PAIRS)
def test_tokens_swapped(plant, base, reference, candidate):
    planted = plant.swapped(base, candidate, " Paris", " water")
    finding = assert_finds(healthy(base, reference), planted, "tokens-swapped", fix="unsafe")
    assert proof_text(finding).strip() in ("Paris", "water")
    assert {sample["id"] for sample in finding.evidence["samples"]} == {id_of(base, " Paris"), id_of(base, " water")}


@pytest.mark.parametrize(("base", "reference", "candidate"), [pair for pair in PAIRS if pair[1] == "gguf"])
def test_variants_swapped(plant, base, reference, candidate):
    planted = plant.swapped(base, candidate, "boat", " boat")
    finding = assert_finds(healthy(base, reference), planted, "space-variants-swapped", fix="unsafe")
    assert "boat" in proof_text(finding)


@pytest.mark.parametrize("form", FORMATS["unigram"])
def test_unigram_tokens_swapped(plant, form):
    planted = plant.swapped("unigram", form, " Paris", " water")
    assert_finds(healthy("unigram"), planted, "tokens-swapped", fix="unsafe", besides=LIMITS)


def test_wordpiece_tokens_swapped(plant):
    planted = plant.swapped("wordpiece", "gguf", " paris", " first")
    assert_finds(healthy("wordpiece"), planted, "tokens-swapped", fix="unsafe", besides=LIMITS)


@pytest.mark.parametrize("form", FORMATS["bpe"])
def test_special_token_moved(plant, form):
    planted = plant.swapped("bpe", form, "<|im_start|>", "<|reserved_0|>")
    assert_finds(healthy("bpe"), planted, "special-token-moved", fix="unsafe")


@pytest.mark.parametrize(("base", "reference", "candidate"), [pair for pair in PAIRS if pair[1] == "folder"])
def test_token_renamed(plant, base, reference, candidate):
    planted = plant.renamed(base, candidate, {spelled(base, " Paris"): spelled(base, " Lutetia")})
    # `tokenizers` refuses the merge that made the old text, so there is nothing to encode with.
    assert_finds(healthy(base, reference), planted, "tokens-renamed", proof=candidate in ("gguf", "model"))


@pytest.mark.parametrize("base", MERGING)
@pytest.mark.parametrize(
    ("old", "new", "rule", "loads"),
    [
        (" Paris", " Paris", "space-respelled", True),
        (" boat", "boat", "space-variants-merged", False),
        (" Paris", "Paris", "space-variants-merged", True),
        (" Paris", "boat", "tokens-duplicated", False),
    ],
)
def test_text_overwritten(plant, base, old, new, rule, loads):
    finding = assert_finds(healthy(base), plant.renamed(base, "gguf", {spelled(base, old): new}), rule, proof=loads)
    assert loads or finding.consequences


@pytest.mark.parametrize("base", MERGING)
def test_every_space_respelled(plant, base):
    planted = plant.gguf(base, tokens=lambda old: [text.replace(spelled(base, " "), " ") for text in old])
    assert_finds(healthy(base), planted, "space-respelled")


@pytest.mark.parametrize("base", MERGING)
@pytest.mark.parametrize("change", [(400, 401), (400, 400, ("zqzq", NORMAL))], ids=["dropped", "inserted"])
@pytest.mark.parametrize("reference", ["folder", "gguf"])
def test_ids_shifted(plant, base, change, reference):
    assert_finds(healthy(base, reference), plant.spliced(base, *change), "ids-shifted", fix="unsafe")


def test_special_token_turned_into_padding(plant):
    planted = plant.spliced("bpe", 635, 636, ("[PAD635]", UNUSED))
    assert proof_text(assert_finds(healthy("bpe"), planted, "special-token-placeholder")) == "<|im_start|>"


def test_special_token_missing(plant):
    assert (
        proof_text(assert_finds(healthy("bpe"), plant.spliced("bpe", 639, None), "special-token-missing")) == "<think>"
    )
    planted = plant.json("bpe", lambda document: document["added_tokens"].pop())
    assert_finds(
        healthy("bpe", "gguf"), planted, "special-token-missing", fix="unsafe"
    )  # no config confirms the source


def test_table_cut_short(plant):
    assert_finds(healthy("spm"), plant.spliced("spm", 690, None), "tokens-missing")

    def cut(proto):
        del proto.pieces[690:]

    assert_finds(healthy("spm", "gguf"), plant.model("spm", cut), "tokens-missing", fix="unsafe")


@pytest.mark.parametrize(("base", "size"), [("bpe", 640), ("spm", 704)])
def test_extra_token_is_an_error_and_padding_a_note(plant, base, size):
    # It may be a fine-tune's, so no fix removes it.
    assert_finds(healthy(base), plant.spliced(base, size, None, ("<|extra|>", CONTROL)), "tokens-extra", fix=None)
    padded = plant.spliced(base, size, None, (f"[PAD{size}]", UNUSED))
    assert_passes(healthy(base), padded)
    assert_passes(padded, healthy(base))


def test_tokenizer_model_alone_says_nothing_of_added_tokens(plant):
    extended = plant.spliced("spm", 704, None, ("<|extra|>", CONTROL))
    assert_passes(healthy("spm", "model"), extended)
    assert_passes(extended, healthy("spm", "model"))


@pytest.mark.parametrize(("one", "other"), [("bpe", "spm"), ("spm", "unigram"), ("wordpiece", "bpe")])
def test_unrelated_tokenizers(one, other):
    assert_finds(healthy(one), healthy(other, "gguf"), "unrelated-tokenizers", fix=None)
    assert "pre-mismatch" in [skip.rule for skip in tokcheck.compare(healthy(one), healthy(other)).skipped]
