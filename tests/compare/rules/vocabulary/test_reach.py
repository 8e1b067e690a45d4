import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, problems, read_gguf, rewrite_gguf

MODEL = "tokenizer.ggml.model"
RULES = "algorithm-unsuited subword-prefix-unused words-unreachable normalizer-hides-tokens normalizer-step-missing"


def findings(path):
    return tokcheck.check(path, select=RULES.split()).findings


def edited(tmp_path, fixture, edit):
    return copy_folder(FIXTURES / fixture, tmp_path / "model", {"tokenizer.json": edit}) / "tokenizer.json"


def bert(tmp_path, more_words, **config):
    words = (FIXTURES / "wordpiece/vocab.txt").read_text(encoding="utf-8").splitlines()
    words += [more_words(word) for word in words if word.isascii() and word.isalpha()]

    def configure(document):
        del document["do_lower_case"]
        document.update(config)

    edits = {"tokenizer.json": None, "vocab.txt": "\n".join(dict.fromkeys(words)), "tokenizer_config.json": configure}
    return copy_folder(FIXTURES / "wordpiece", tmp_path / "model", edits)


@pytest.mark.parametrize("suffix", ["", ".gguf"])
@pytest.mark.parametrize("name", ["bpe", "spm", "unigram", "wordpiece"])
def test_healthy_vocabularies_can_be_reached(name, suffix):
    assert not findings(FIXTURES / (name + suffix))


@pytest.mark.parametrize(
    ("more_words", "config", "rule", "key"),
    [
        (str.capitalize, {}, "normalizer-hides-tokens", "do_lower_case"),
        (lambda word: word + "é", {}, "normalizer-hides-tokens", "strip_accents"),
        (str, {"do_lower_case": False}, "normalizer-step-missing", "do_lower_case"),
        (str, {"strip_accents": False}, "normalizer-step-missing", "strip_accents"),
    ],
)
def test_a_normalizer_that_does_not_suit_the_words_names_its_setting(tmp_path, more_words, config, rule, key):
    [finding] = findings(bert(tmp_path, more_words, **config))
    assert (finding.rule, finding.severity, finding.location) == (rule, "warning", f"tokenizer_config.json, {key}")


def test_a_cased_vocabulary_passes_without_lowercasing(tmp_path):
    assert not findings(bert(tmp_path, str.capitalize, do_lower_case=False))


def test_byte_level_tokens_under_the_sentencepiece_label_are_one_error(tmp_path):
    size = len(read_gguf(FIXTURES / "bpe.gguf")["tokenizer.ggml.tokens"])
    changes = {MODEL: "llama", "tokenizer.ggml.pre": None, "tokenizer.ggml.scores": [-1000.0] * size}
    gguf = rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "model.gguf", changes)
    [alone] = tokcheck.check(gguf).failing
    assert alone.rule == "algorithm-unsuited"
    assert "should be `gpt2`" in alone.message
    [compared] = tokcheck.compare(FIXTURES / "bpe", gguf).failing
    assert "should be `gpt2`" in compared.message


def test_sentencepiece_tokens_under_the_byte_level_label(tmp_path):
    [finding] = findings(rewrite_gguf(FIXTURES / "spm.gguf", tmp_path / "model.gguf", {MODEL: "gpt2"}))
    assert "should be `llama`" in finding.message


@pytest.mark.parametrize(
    ("name", "label", "cause"), [("unigram", "llama", "Unigram table is run as BPE"), ("spm", "t5", "run as Unigram")]
)
def test_a_table_under_the_other_sentencepiece_algorithm(tmp_path, name, label, cause):
    [finding] = findings(rewrite_gguf(FIXTURES / f"{name}.gguf", tmp_path / "model.gguf", {MODEL: label}))
    assert cause in finding.message


def test_a_wrong_continuing_prefix(tmp_path):
    path = edited(tmp_path, "wordpiece", lambda document: document["model"].update(continuing_subword_prefix="@@"))
    assert problems(tokcheck.check(path, select=RULES.split())) == [("subword-prefix-unused", "error")]


def test_a_wrong_replacement_character(tmp_path):
    step = {"type": "Metaspace", "replacement": "_", "prepend_scheme": "always", "split": True}
    [finding] = findings(edited(tmp_path, "unigram", lambda document: document.update(pre_tokenizer=step)))
    assert (finding.rule, finding.severity) == ("words-unreachable", "error")
    assert "writes a space as `_`" in finding.message
