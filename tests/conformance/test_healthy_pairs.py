"""No false alarms: published tokenizers against their real conversions, and against their own other files."""

import pytest

import tokcheck
from tests.conformance.conftest import cached
from tests.conformance.real_llama import RealLlama
from tests.support import copy_folder, read_gguf

GPT2, BERT, ROBERTA = "openai-community/gpt2", "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
T5, FLAN, XLMR = "google-t5/t5-small", "google/flan-t5-small", "FacebookAI/xlm-roberta-base"
MISTRAL = "mistral-7b-instruct-v0.3"
# The converter takes these two only without their masked-language head.
ENCODERS = {ROBERTA: "RobertaModel", XLMR: "XLMRobertaModel"}
# What the unmodified converter gets wrong. `test_converter_faults_are_real` holds them to llama.cpp.
CONVERTER_FAULTS = {
    T5: ["special-token-placeholder"],
    FLAN: ["special-token-placeholder"],
    XLMR: ["special-id-mismatch", "special-token-placeholder"],
}
MODEL_FILES = {
    "llama-2": "tokenizer.model",
    "gemma-3": "tokenizer.model",
    MISTRAL: "tokenizer.model.v3",
    T5: "spiece.model",
    XLMR: "sentencepiece.bpe.model",
}


@pytest.fixture(scope="module")
def published(corpus, hub_folder, convert):
    """`published(name)` gives a folder and its real conversion."""

    def published(name):
        if "/" not in name:
            return corpus / "hf" / name, corpus / "converted" / f"{name}.gguf"
        folder = hub_folder(name)
        if name in ENCODERS:
            edits = {"config.json": lambda config: config.update(architectures=[ENCODERS[name]])}
            folder = cached(f"encoders/{name}", lambda target: copy_folder(hub_folder(name), target, edits))
        return folder, convert(folder, "--vocab-only")

    return published


def errors(reference, candidate):
    """Those that the pair shows. What the reference gets wrong by itself is no false alarm."""
    return sorted(found.rule for found in tokcheck.compare(reference, candidate).failing if found.blame != "reference")


@pytest.mark.parametrize("name", [GPT2, BERT, ROBERTA, T5, FLAN, XLMR])
def test_conversion_has_only_the_converters_faults(published, name):
    assert errors(*published(name)) == CONVERTER_FAULTS.get(name, [])


def test_converter_faults_are_real(published):
    for name, marker in ((T5, "<extra_id_0>"), (FLAN, "<extra_id_0>"), (XLMR, "<mask>")):
        assert marker not in read_gguf(published(name)[1])["tokenizer.ggml.tokens"]
    with RealLlama(published(XLMR)[1]) as llama:
        assert llama.encode("\U000130c0")[-1] == llama.special_ids()["eos"]


@pytest.mark.parametrize("other", ["tokenizer.json", "gguf"])
@pytest.mark.parametrize("name", MODEL_FILES)
def test_sentencepiece_model_alone(published, name, other):
    folder, converted = published(name)
    model, other = folder / MODEL_FILES[name], converted if other == "gguf" else folder / other
    expected = ["special-id-mismatch"] if name == XLMR and other == converted else []
    assert errors(model, other) == expected
    assert errors(other, model) == expected


@pytest.mark.parametrize("name", ["llama-2", GPT2, BERT, ROBERTA, T5, XLMR])
def test_folder_without_tokenizer_json(published, tmp_path, name):
    folder, converted = published(name)
    bare = copy_folder(folder, tmp_path / "bare", {"tokenizer.json": None})
    assert errors(folder, bare) == []
    assert errors(bare, folder) == []
    assert errors(bare, converted) == CONVERTER_FAULTS.get(name, [])


def test_tie_that_libraries_break_differently_is_a_note(published):
    folder, converted = published(T5)
    (finding,) = tokcheck.compare(folder / MODEL_FILES[T5], converted, select="score-tie").findings
    assert (finding.severity, finding.blame) == ("note", "runtime")
    example = finding.evidence["counterexample"]
    assert sorted(example["reference"]["ids"]) == sorted(example["candidate"]["ids"])
    with RealLlama(converted) as llama:
        assert llama.encode(example["text"]) == example["candidate"]["ids"]
