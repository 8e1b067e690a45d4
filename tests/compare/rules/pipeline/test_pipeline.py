from operator import methodcaller

import pytest

import tokcheck
from tests.compare.expecting import CLASS_REBUILD, assert_finds, assert_passes, proof_text
from tests.compare.planting import FORMATS, USER_DEFINED, healthy
from tests.support import HAS_TOKENIZERS_1, problems
from tokcheck.readers.vocab_files import byte_level_stages


def metaspace(scheme):
    stage = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    return lambda document: document.update(normalizer=None, pre_tokenizer=stage)


def pattern(old, new):
    def edit(document):
        split = document["pre_tokenizer"]["pretokenizers"][0]["pattern"]
        assert old in split["Regex"]
        split["Regex"] = split["Regex"].replace(old, new)

    return edit


def flag(name):
    return lambda document: document["added_tokens"][2].update({name: True})


def normalizer(kind):
    return lambda document: document.update(normalizer={"type": kind})


@pytest.mark.parametrize("reference", FORMATS["bpe"])
@pytest.mark.parametrize("pre", [None, "default", "qwen2", "smaug-bpe", "no-such-name"])
def test_wrong_pre(plant, reference, pre):
    planted = plant.gguf("bpe", pre=pre)
    finding = assert_finds(healthy("bpe", reference), planted, "pre-mismatch", proof=pre != "no-such-name")
    assert "llama-bpe" in finding.evidence["fits"]


def test_pre_without_effect_passes(plant):
    assert_passes(healthy("bpe"), plant.gguf("bpe", pre="falcon3"))
    assert_passes(healthy("spm"), plant.gguf("spm", pre="no-such-name"))


@pytest.mark.parametrize("reference", FORMATS["bpe"])
def test_ignore_merges(plant, reference):
    planted = plant.json("bpe", lambda document: document["model"].update(ignore_merges=False))
    assert proof_text(assert_finds(healthy("bpe", reference), planted, "ignore-merges-mismatch")) == "Quixote"


def test_ignore_merges_where_merging_reaches_every_token_passes(plant):
    def edit(ignore):
        def without_whole_words(document):
            vocab = document["model"]["vocab"]
            vocab["ĠParish"], vocab["ĠParisq"] = vocab.pop("ĠZanzibar"), vocab.pop("Quixote")
            document["model"]["merges"] += [["ĠParis", "h"], ["ĠParis", "q"]]
            document["model"]["ignore_merges"] = ignore

        return without_whole_words

    assert_passes(plant.json("bpe", edit(True)), plant.json("bpe", edit(False)))


@pytest.mark.parametrize(("reference", "fix"), [("folder", "safe"), ("gguf", None)])
def test_split_pattern(plant, reference, fix):
    planted = plant.json("bpe", pattern(r"\p{N}{1,3}", r"\p{N}"))
    finding = assert_finds(
        healthy("bpe", reference), planted, "split-mismatch", fix=fix, besides=["pre-for-conversion"]
    )
    assert proof_text(finding).isdigit()


@pytest.mark.parametrize("reference", FORMATS["bpe"])
def test_split_pattern_respelled_passes(plant, reference):
    assert_passes(healthy("bpe", reference), plant.json("bpe", pattern(r"\p{N}{1,3}", r"\p{N}\p{N}?\p{N}?")))


def test_split_that_no_name_reproduces(plant):
    source = plant.json("bpe", pattern("(?i:", "Hel|(?i:"))
    assert_finds(source, plant.gguf("bpe"), "split-approximated", "note", "runtime", fix=None)


@pytest.mark.parametrize("reference", FORMATS["spm"])
@pytest.mark.parametrize("candidate", FORMATS["spm"])
def test_space_prefix_lost(plant, reference, candidate):
    if candidate == "gguf":
        planted = plant.gguf("spm", add_space_prefix=False)
    elif candidate == "model":
        planted = plant.model("spm", lambda proto: setattr(proto.normalizer_spec, "add_dummy_prefix", False))
    else:
        planted = plant.json("spm", lambda document: document["normalizer"]["normalizers"].pop(0), candidate)
    assert_finds(healthy("spm", reference), planted, "space-prefix-mismatch", besides=[CLASS_REBUILD])
    assert_finds(planted, healthy("spm", reference), "space-prefix-mismatch", besides=[CLASS_REBUILD])


def test_space_prefix_on_byte_level_bpe(plant):
    plain, planted = (plant.json("bpe", methodcaller("update", byte_level_stages(None, on))) for on in (False, True))
    assert_finds(plain, planted, "space-prefix-mismatch", besides=["pre-for-conversion"])
    assert_passes(healthy("bpe"), plant.gguf("bpe", add_space_prefix=True))
    converted = plant.gguf("bpe", pre="gpt-2")
    limit = assert_finds(planted, converted, "space-prefix-mismatch", "warning", "runtime", fix=None)
    assert "with a space" in limit.help


def test_space_after_special(plant):
    first, always = plant.json("spm", metaspace("first")), plant.json("spm", metaspace("always"))
    assert_finds(first, always, "space-after-special")
    assert_finds(healthy("spm"), first, "space-after-special")
    assert_finds(first, healthy("spm", "gguf"), "space-after-special", "note", "runtime", fix=None)


def test_space_before_space(plant):
    always = plant.json("spm", metaspace("always"))
    assert_finds(healthy("spm"), always, "space-before-space")
    assert_finds(always, healthy("spm", "gguf"), "space-before-space", "note", "runtime", fix=None)


@pytest.mark.parametrize("name", ["lstrip", "rstrip", "single_word"])
@pytest.mark.parametrize("form", ["json", "folder"])
def test_matching_flag(plant, name, form):
    flagged = plant.json("bpe", flag(name), form)
    assert_finds(healthy("bpe"), flagged, "token-matching-mismatch")
    assert_finds(flagged, healthy("bpe", "gguf"), "token-matching-mismatch", "note", "runtime", fix=None)


def test_normalized_flag_without_a_normalizer_passes(plant):
    assert_passes(healthy("bpe"), plant.json("bpe", flag("normalized")))


def test_legacy_flag(plant):
    planted = plant.folder("spm", {"tokenizer_config.json": lambda settings: settings.update(legacy=False)})
    assert_finds(healthy("spm"), planted, "legacy-mismatch", "warning", proof=False)
    assert_passes(planted, healthy("spm", "json"), besides=[CLASS_REBUILD])


@pytest.mark.parametrize("kind", ["NFC", "NFKC", "Lowercase"])
def test_normalizer(plant, kind):
    normalizing = plant.json("bpe", normalizer(kind))
    assert_finds(healthy("bpe"), normalizing, "normalizer-mismatch")
    assert_finds(healthy("bpe", "gguf"), normalizing, "normalizer-mismatch", "note", "runtime", fix=None)
    assert_finds(normalizing, healthy("bpe", "gguf"), "normalizer-mismatch", "note", "runtime", fix=None)


@pytest.mark.parametrize("reference", FORMATS["unigram"])
@pytest.mark.parametrize("change", [{"precompiled_charsmap": None}, {"remove_extra_whitespaces": False}])
def test_unigram_normalizer_lost(plant, reference, change):
    planted = plant.gguf("unigram", **change)
    assert_finds(healthy("unigram", reference), planted, "normalizer-mismatch", besides=["normalizer-mismatch"])


def test_lowercasing_lost(plant):
    planted = plant.gguf("wordpiece", {"tokenizer.ggml.normalizer.lowercase": False})
    assert_finds(healthy("wordpiece"), planted, "normalizer-mismatch", besides=["normalizer-mismatch"])


def test_overlapping_added_tokens(plant):
    def add(document):
        document["added_tokens"].append({**document["added_tokens"][-1], "id": 640, "content": ">>quoted<<"})

    source, converted = plant.json("bpe", add), plant.spliced("bpe", 640, None, (">>quoted<<", USER_DEFINED))
    assert_finds(source, converted, "added-token-precedence", "note", "runtime", fix=None)


@pytest.mark.parametrize("pre", ["whitespace", "domyn-small", "soprano"])
def test_pre_that_also_rewrites_the_text(plant, pre):
    assert "llama-bpe" in assert_finds(healthy("bpe"), plant.gguf("bpe", pre=pre), "pre-mismatch").evidence["fits"]


def test_merge_option_is_no_limit_of_the_splitter(plant):
    planted = plant.json("bpe", lambda document: document["model"].update(dropout=1.0))
    if HAS_TOKENIZERS_1:  # which has no dropout: that is no fault of the file, and must not look clean
        report = tokcheck.compare(healthy("bpe", "gguf"), planted)
        assert (problems(report), report.pairs[0].verdict) == ([("needs-tokenizers-0", "warning")], "unknown")
        return
    assert_finds(healthy("bpe", "gguf"), planted, "unexplained-difference", fix=None, besides=["pre-for-conversion"])
