"""The rules about transformers' classes. The conformance tests hold the same predictions to the real library."""

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder, problems

SETTINGS, CONFIG = "tokenizer_config.json", "config.json"


def changed(tmp_path, base, file=SETTINGS, without=(), **values):
    edits = {file: lambda document: document.update(values), **dict.fromkeys(without)}
    return copy_folder(FIXTURES / base, tmp_path / "model", edits)


def found(report, rule):
    return [it for cause in report.findings for it in (cause, *cause.consequences) if it.rule == rule]


@pytest.mark.parametrize(
    ("file", "key", "value", "meant"),
    [
        (SETTINGS, "tokenizer_class", "LLaMATokenizer", "LlamaTokenizer"),
        (SETTINGS, "tokenizer_class", "LlamaTokeniser", "LlamaTokenizer"),
        (SETTINGS, "processor_class", "LlavaProcesor", "LlavaProcessor"),
        (CONFIG, "architectures", ["LLaMAForCausalLM"], "LlamaForCausalLM"),
        (CONFIG, "model_type", "LLaMA", "llama"),
    ],
)
def test_a_misspelt_name_gets_a_suggestion(tmp_path, file, key, value, meant):
    rule = "tokenizer-class-unknown" if key == "tokenizer_class" else "model-class-unknown"
    (finding,) = found(tokcheck.check(changed(tmp_path, "spm", file, **{key: value})), rule)
    assert (finding.severity, finding.help) == ("warning", f"did you mean {meant}?")


def test_a_newer_model_is_one_note(tmp_path):
    folder = changed(tmp_path, "spm", CONFIG, model_type="llama9", architectures=["Llama9ForCausalLM"])
    assert [it.severity for it in found(tokcheck.check(folder), "model-class-unknown")] == ["note"]


def test_auto_map_supplies_a_class(tmp_path):
    own = {"AutoModelForCausalLM": "modeling.LLaMAForCausalLM"}
    folder = changed(tmp_path, "spm", CONFIG, architectures=["LLaMAForCausalLM"], auto_map=own)
    assert not found(tokcheck.check(folder), "model-class-unknown")


def test_a_class_that_only_version_5_has(tmp_path):
    report = tokcheck.check(changed(tmp_path, "bpe", tokenizer_class="Qwen3_5Tokenizer"))
    assert "transformers 4 cannot" in found(report, "tokenizer-class-unknown")[0].message


@pytest.mark.parametrize(
    ("base", "without", "values", "severity", "named"),
    [
        ("bpe", (), {"tokenizer_class": "MarianTokenizer"}, "error", "source.spm"),
        ("bpe", (), {"tokenizer_class": "T5Tokenizer"}, "warning", "BPE"),
        ("spm", ["tokenizer.model"], {"add_prefix_space": True}, "warning", "tokenizer.model"),
    ],
)
def test_a_class_without_what_it_needs(tmp_path, base, without, values, severity, named):
    (finding,) = found(tokcheck.check(changed(tmp_path, base, without=without, **values)), "tokenizer-class-unusable")
    assert (finding.severity, named in finding.message) == (severity, True)


@pytest.mark.parametrize("base", ["bpe", "spm", "unigram", "wordpiece"])
def test_healthy_folders_pass(base):
    rules = ["tokenizer-class-unknown", "tokenizer-class-unusable", "model-class-unknown", "class-replaces-decoder"]
    assert not problems(tokcheck.check(FIXTURES / base, select=rules))


def test_a_decoder_that_loses_spaces(tmp_path):
    report = tokcheck.check(changed(tmp_path, "spm", tokenizer_class="GPT2Tokenizer", add_prefix_space=False))
    assert "▁" in found(report, "class-replaces-decoder")[0].evidence["decoded"]


@pytest.mark.parametrize(
    ("base", "file", "key", "value", "severity"),
    [
        ("wordpiece", SETTINGS, "do_lower_case", False, "error"),
        ("bpe", SETTINGS, "split_special_tokens", True, "error"),
        ("bpe", SETTINGS, "tokenizer_class", "GPT2Tokenizer", "warning"),
        ("bpe", CONFIG, "model_type", "qwen2", "warning"),
        ("unigram", SETTINGS, "extra_ids", 3, "warning"),
    ],
)
def test_a_key_that_changes_ids_is_named(tmp_path, base, file, key, value, severity):
    report = tokcheck.compare(FIXTURES / base, changed(tmp_path, base, file, **{key: value}))
    (finding,) = found(report, "class-setting-mismatch")
    assert (finding.severity, finding.evidence["key"]) == (severity, key)
    assert finding.evidence["text"]
    assert report.pairs[0].verdict != "identical"


@pytest.mark.parametrize(("base", "severity"), [(False, "warning"), (True, "note")])
def test_going_back_to_a_class_that_replaces_the_pipeline_is_not_advised(tmp_path, base, severity):
    replacing = changed(tmp_path, "bpe", tokenizer_class="GPT2Tokenizer")
    (finding,) = found(tokcheck.compare(replacing, FIXTURES / "bpe", base=base), "class-setting-mismatch")
    assert (finding.severity, finding.fix) == (severity, None)


@pytest.mark.parametrize(
    ("base", "values"),
    [("bpe", {"do_lower_case": True}), ("spm", {"tokenizer_class": "LlamaTokenizerFast"}), ("bpe", {"legacy": False})],
)
def test_a_key_that_changes_nothing_passes(tmp_path, base, values):
    report = tokcheck.compare(FIXTURES / base, changed(tmp_path, base, **values))
    assert not found(report, "class-setting-mismatch") + found(report, "legacy-mismatch")
