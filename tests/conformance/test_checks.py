"""What `check` says of one artifact, against what llama.cpp, its converter and transformers really do."""

import ast
import ctypes
import json
import re
import subprocess
from pathlib import Path

import pytest

import tokcheck
from tests.compare.rules.files.damage import UNLOADABLE, tiny_model
from tests.compare.rules.files.test_folder_agreement import FAULTS, HARMLESS, SETTINGS, setting
from tests.conformance.conftest import require_modules
from tests.conformance.real_llama import RealLlama, Refused
from tests.support import FIXTURES, copy_folder, problems, read_gguf
from tokcheck.api.inputs import open_model
from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.knowledge import converter as converter_facts
from tokcheck.knowledge import converter_hashes
from tokcheck.knowledge.llamacpp import BLOCK_SIZES
from tokcheck.runtimes.llamacpp.converter.written import pre_written
from tokcheck.runtimes.transformers.class_rebuild import rebuilt


@pytest.mark.parametrize("name", UNLOADABLE)
def test_llama_cpp_refuses_what_we_say_it_does(name, tmp_path):
    require_modules("llama_cpp")
    with pytest.raises(Refused):
        RealLlama(UNLOADABLE[name][1](tmp_path), vocab_only=name == "no merges")


@pytest.mark.parametrize("splitting", [{}, {"split_max_tensors": 4}])
def test_llama_cpp_loads_the_undamaged_model(splitting, tmp_path):
    require_modules("llama_cpp")
    with RealLlama(tiny_model(tmp_path, **splitting)[0], vocab_only=False) as real:
        assert real.encode("a")


def test_block_sizes_are_those_of_ggml():
    require_modules("llama_cpp")
    import llama_cpp

    ggml = ctypes.CDLL(str(min(Path(llama_cpp.__file__).parent.glob("lib/*ggml-base*"))))
    ggml.ggml_blck_size.restype, ggml.ggml_type_size.restype = ctypes.c_int64, ctypes.c_size_t
    assert {kind: (ggml.ggml_blck_size(kind), ggml.ggml_type_size(kind)) for kind in BLOCK_SIZES} == BLOCK_SIZES
    retired = set(range(max(BLOCK_SIZES))) - BLOCK_SIZES.keys()
    assert {ggml.ggml_blck_size(kind) for kind in retired} == {0}


def test_the_converter_has_our_probe_and_hashes(llama_source):
    source = (llama_source / "conversion" / "base.py").read_text()
    assert ast.literal_eval(re.search(r"chktxt = (.*)", source)[1]) == converter_facts.PROBE
    pairs = re.findall(r'if chkhsh == "(\w+)":\n(?:\s*#.*\n)*\s*res = "(.*?)"', source)
    assert len(pairs) == source.count("if chkhsh ==")
    assert {digest[: converter_hashes.HASH_DIGITS]: name for digest, name in pairs} == converter_hashes.PRE_BY_HASH


@pytest.mark.parametrize("name", ["llama-3-8b", "qwen3"])
def test_the_converter_wrote_the_name_that_we_predict(corpus, name):
    written = read_gguf(corpus / "converted" / f"{name}.gguf")["tokenizer.ggml.pre"]
    assert pre_written(open_model(corpus / "hf" / name)) == written


def test_llama_3_is_warned_of_its_name(corpus):
    findings = tokcheck.check(corpus / "hf" / "llama-3-8b").findings
    (said,) = [f for cause in findings for f in (cause, *cause.consequences) if f.rule == "converter-picks-wrong-pre"]
    assert (said.evidence["written"], said.evidence["fits"][0]) == ("smaug-bpe", "llama-bpe")


def test_the_damaged_merges_are_named(corpus):
    report = tokcheck.check(corpus / "hf" / "llama-2-damaged")
    (error,) = [finding for finding in report.findings if finding.severity == "error"]
    assert (error.rule, error.evidence["count"]) == ("merges-dangling", 3)


def assert_encodes_as_transformers(folder):
    require_modules("transformers")
    from transformers import AutoTokenizer

    model = open_model(folder)
    texts = [*built_in_probes(), *(f"a{model.text_of(i)}b" for i in model.whole_ids[:20])]
    expected = AutoTokenizer.from_pretrained(folder)(texts, add_special_tokens=False)["input_ids"]
    assert (rebuilt(model.artifact) or model).encode_many(texts) == expected


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        *(
            ("bpe", {"tokenizer_class": f"{name}Tokenizer"})
            for name in ("GPT2", "Qwen2", "Qwen3_5", "GPTNeoX", "Llama")
        ),
        ("bpe", {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": True}),
        *(("spm", change) for change in ({}, {"legacy": False}, {"add_prefix_space": False})),
        ("spm", {"tokenizer_class": "GemmaTokenizer"}),
        ("wordpiece", {"do_lower_case": False}),
    ],
)
def test_a_class_is_rebuilt_as_in_transformers_5(base, settings, tmp_path):
    assert_encodes_as_transformers(copy_folder(FIXTURES / base, tmp_path, {SETTINGS: setting(**settings)}))


def test_a_class_loses_the_tokens_that_the_decoder_omits(tmp_path):
    require_modules("transformers")
    from transformers import AutoTokenizer

    def omit(settings):
        del settings["added_tokens_decoder"]["639"]
        settings["tokenizer_class"] = "GPT2Tokenizer"

    folder = copy_folder(FIXTURES / "bpe", tmp_path, {SETTINGS: omit})
    expected = AutoTokenizer.from_pretrained(folder).encode("<think>", add_special_tokens=False)
    assert rebuilt(open_model(folder).artifact).encode("<think>") == expected != [639]


def test_smollm2_loses_its_digit_splitting(smollm2):
    assert_encodes_as_transformers(smollm2)
    assert ("class-replaces-pipeline", "warning") in problems(tokcheck.check(smollm2))


def test_transformers_4_fails_where_we_say_so(transformers4_python, tmp_path):
    names = ["version 5 class", "version 5 list", "marked tokenizer", "marked settings"]
    cases = [*(FAULTS[name][2:] for name in names), HARMLESS["NaN in a config"]]
    folders = [copy_folder(FIXTURES / base, tmp_path / str(i), edits) for i, (base, edits) in enumerate(cases)]
    script = """
import json, sys
from transformers import AutoTokenizer
def loads(folder):
    try:
        return bool(AutoTokenizer.from_pretrained(folder))
    except Exception:
        return False
print(json.dumps(list(map(loads, sys.argv[1:]))))
"""
    done = subprocess.run([transformers4_python, "-c", script, *folders], capture_output=True, check=True)
    assert json.loads(done.stdout) == [False] * len(names) + [True]


def converted(name, convert, tmp_path):
    base, edits = FAULTS[name][2:]
    return read_gguf(convert(copy_folder(FIXTURES / base, tmp_path / "model", edits), "--vocab-only"))


def test_the_converter_flattens_scores(convert, tmp_path):
    assert set(converted("no tokenizer.model", convert, tmp_path)["tokenizer.ggml.scores"]) == {-1000}


def test_the_converter_drops_a_token_that_only_tokenizer_json_has(convert, tmp_path):
    assert converted("token in tokenizer.json alone", convert, tmp_path)["tokenizer.ggml.tokens"][704] == "[PAD704]"
