"""`export` against the real libraries: an exact export gives its source's ids, and a refusal's counterexample is true.

`make export-matrix` runs every corpus tokenizer into every format. Otherwise only a part runs.
"""

import json
import os

import pytest

import tokcheck
from tests.conformance import real_targets
from tests.conformance.promises import FINDS_SPECIAL_TOKENS, promised
from tests.conformance.real_llama import RealLlama
from tests.conformance.texts import seeded_texts, texts_around
from tests.support import FIXTURES, rewrite_gguf
from tokcheck.knowledge import llamacpp_pre
from tokcheck.model.spelling import Spelling

FORMATS = ("folder", "tokenizer.json", "tokenizer.model", "gguf", "tiktoken", "llama2.c")
TRANSFORMERS = "folder tokenizer.json"
IS_WHOLE_MATRIX = bool(os.environ.get("TOKCHECK_EXPORT_MATRIX"))

# Each source, with the formats that must hold it. Of the sources with the same tables and format, one is listed.
FIXTURE_SOURCES = {
    "bpe": f"{TRANSFORMERS} gguf",
    "bpe.gguf": f"{TRANSFORMERS} gguf",
    "spm": f"{TRANSFORMERS} gguf tokenizer.model llama2.c",
    "spm.gguf": f"{TRANSFORMERS} gguf tokenizer.model",
    "unigram": TRANSFORMERS,
    "unigram.gguf": "gguf",
    "wordpiece": TRANSFORMERS,
    "wordpiece.gguf": f"{TRANSFORMERS} gguf",
}
CORPUS_SOURCES = {
    "llama2c/tokenizer.model": f"{TRANSFORMERS} gguf tokenizer.model",
    "llama2c/tokenizer.bin": "llama2.c",
    "hf/llama-2": f"{TRANSFORMERS} gguf tokenizer.model",
    "hf/gemma-3": f"{TRANSFORMERS} gguf tokenizer.model",
    "hf/llama-3-8b": f"{TRANSFORMERS} gguf tiktoken",
    **{f"hf/{name}": TRANSFORMERS for name in ("qwen3", "falcon", "phi-2", "phi-3-mini", "mistral-7b-instruct-v0.3")},
    "hf/phi-3-small/cl100k_base.tiktoken": f"{TRANSFORMERS} tiktoken",
    **{
        f"converted/{name}.gguf": f"{TRANSFORMERS} gguf"
        for name in ("llama-2", "llama-3-8b", "qwen3", "gemma-3", "mistral-7b-instruct-v0.3")
    },
    **{
        f"gguf/{name}.gguf": "gguf"
        for name in "baichuan deepseek-coder deepseek-llm falcon gpt-2 gpt-neox mpt phi-3 starcoder".split()  # noqa: SIM905
    },
    "gguf/bert-bge.gguf": f"{TRANSFORMERS} gguf",
    **{f"published/{name}.gguf": "gguf" for name in ("chatglm3-6b", "minicpm4", "yi-6b-chat")},
    **{
        f"published/{name}": TRANSFORMERS
        for name in ("clip-l-flux", "deepseek-coder", "minicpm-v4", "openmath-codellama", "wizardcoder-15b")
    },
    **{
        f"published/{name}/tokenizer.model": "tokenizer.model"
        for name in ("chatglm3-6b", "internvl2-2b", "minicpm4", "yi-6b-chat")
    },
    "published/vila1.5-3b": "",
    "published/qwen2.5-instruct": TRANSFORMERS,
    "published/qwen-7b-chat/qwen.tiktoken": "tiktoken",
}
HUB_SOURCES = dict.fromkeys(
    ("google-t5/t5-small", "FacebookAI/xlm-roberta-base", "google-bert/bert-base-uncased"), TRANSFORMERS
)
ALWAYS_RUN = {
    "llama2c/tokenizer.model": ("folder", "gguf", "llama2.c"),
    "hf/llama-2": ("tokenizer.model", "tiktoken"),
    "hf/llama-3-8b": ("tiktoken",),
    "converted/llama-3-8b.gguf": ("folder",),
    "converted/llama-2.gguf": ("folder",),
    "gguf/bert-bge.gguf": ("tokenizer.json",),
    "google-t5/t5-small": ("gguf", "tokenizer.model"),
    "google-bert/bert-base-uncased": ("gguf",),
}


def cells(sources):
    return [(name, to) for name in sources for to in FORMATS if IS_WHOLE_MATRIX or to in ALWAYS_RUN.get(name, ())]


def distinct_pres(spelling):
    pres = llamacpp_pre.PRE_TOKENIZERS
    return sorted({pre.behaviour: name for name, pre in pres.items() if pre.spelling is spelling}.values())


def source_ids(path, source, texts, add_special=False):
    """tokcheck runs `tokenizers`, SentencePiece and tiktoken files as they are, and only models llama.cpp."""
    if path.suffix == ".gguf":
        return real_targets.encode("gguf", path, texts, add_special)
    return [source.encode(text, add_special=add_special) for text in texts]


def texts_for(source, to, notices):
    model, texts = source._model, ["Hello world", *seeded_texts(400)]
    markers = [model.text_of(i) for i in model.whole_ids]
    texts += texts_around(markers[:20] + markers[-20:], 150) if markers else []
    texts = promised(texts, model, to, notices)
    return [text for text, ids in zip(texts, model.encode_many(texts), strict=True) if ids is not None]


def assert_same_ids(texts, expected, found):
    wrong = [case for case in zip(texts, expected, found, strict=True) if case[1] != case[2]]
    assert not wrong, f"{len(wrong)} differ, such as {min(wrong, key=lambda case: len(case[0]))!a}"


def assert_keeps_chat(source, to, output):
    if to == "folder":
        templates = real_targets.auto_tokenizer(output).chat_template or {}
        assert ({"default": templates} if isinstance(templates, str) else templates) == (source.chat_templates or {})
        if source.stop_ids:
            stops = json.loads((output / "generation_config.json").read_text())["eos_token_id"]
            assert set(stops if isinstance(stops, list) else [stops]) == source.stop_ids
    elif to == "gguf" and len(source.stop_ids or ()) <= 3:
        with RealLlama(output) as real:
            assert real.stops() >= (source.stop_ids or set())


def assert_true_refusal(path, source, to, output, report):
    examples = [it.evidence.get("counterexample") for it in report.findings if it.rule == "export-differs"]
    assert any(examples), [it.message for it in report.findings if it.rule == "export-differs"]
    for example in filter(None, examples):
        texts, add_special = [example["text"]], example["add_special"]
        expected = source_ids(path, source, texts, add_special)
        found = real_targets.encode(to, output, texts, add_special, report.pattern)
        assert expected != found
        assert (expected, found) == ([example["reference"]["ids"]], [example["candidate"]["ids"]])


def hold_to_the_real_library(path, to, folder, must_hold="", transformers4=None):
    source, output = tokcheck.load(path), folder / {"gguf": "out.gguf", "llama2.c": "tokenizer.bin"}.get(to, to)
    report = tokcheck.export(source, to, output)
    if not report.exact:
        messages = [it.message for it in report.findings if it.rule == "export-differs"]
        print(f"refused: {path.parent.name}/{path.name} to {to}: {messages!a}")
        assert report.exit_status == 1
        assert not output.exists()
        assert to not in must_hold.split(), messages
        assert_true_refusal(path, source, to, output, tokcheck.export(source, to, output, inexact=True))
        return
    texts = texts_for(source, to, report.notices)
    expected = source_ids(path, source, texts)
    assert_same_ids(texts, expected, real_targets.encode(to, output, texts, pattern=report.pattern))
    wrapped = source_ids(path, source, texts[:1], add_special=True)
    if to in FINDS_SPECIAL_TOKENS and source.adds_bos is not None:
        assert real_targets.encode(to, output, texts[:1], add_special=True) == wrapped
    assert_keeps_chat(source, to, output)
    if to == "folder" and transformers4:
        [found] = real_targets.under_transformers(transformers4, [output], texts)
        assert_same_ids(texts, expected, found["ids"])
        assert source.adds_bos is None or [found["wrapped"]] == wrapped


@pytest.mark.parametrize("to", FORMATS)
@pytest.mark.parametrize("name", FIXTURE_SOURCES)
def test_fixture(name, to, tmp_path, transformers4_python):
    hold_to_the_real_library(FIXTURES / name, to, tmp_path, FIXTURE_SOURCES[name], transformers4_python)


@pytest.mark.parametrize("pre", distinct_pres(Spelling.BYTE_LEVEL))
def test_byte_level_bpe_under_every_pre(pre, tmp_path):
    source = rewrite_gguf(FIXTURES / "bpe.gguf", tmp_path / "source.gguf", {"tokenizer.ggml.pre": pre})
    hold_to_the_real_library(source, "tokenizer.json", tmp_path, TRANSFORMERS)


@pytest.mark.parametrize("pre", distinct_pres(Spelling.METASPACE))
def test_metaspace_bpe_under_every_pre(pre, tmp_path):
    merges = json.loads((FIXTURES / "spm/tokenizer.json").read_bytes())["model"]["merges"]
    changes = {"model": "gpt2", "pre": pre, "merges": list(map(" ".join, merges)), "add_space_prefix": False}
    changes = {f"tokenizer.ggml.{key}": value for key, value in changes.items()}
    source = rewrite_gguf(FIXTURES / "spm.gguf", tmp_path / "source.gguf", changes)
    hold_to_the_real_library(source, "tokenizer.json", tmp_path, TRANSFORMERS)


@pytest.mark.parametrize(("name", "to"), cells(CORPUS_SOURCES))
def test_corpus(corpus, name, to, tmp_path, transformers4_python):
    hold_to_the_real_library(corpus / name, to, tmp_path, CORPUS_SOURCES[name], transformers4_python)


@pytest.mark.parametrize(("name", "to"), cells(HUB_SOURCES))
def test_hub(hub_folder, name, to, tmp_path, transformers4_python):
    hold_to_the_real_library(hub_folder(name), to, tmp_path, HUB_SOURCES[name], transformers4_python)


def test_t5s_gguf(hub_folder, convert, tmp_path):
    source = convert(hub_folder("google-t5/t5-small"), "--vocab-only")
    for to in FORMATS if IS_WHOLE_MATRIX else ("tokenizer.json",):
        hold_to_the_real_library(source, to, tmp_path, "gguf")


def test_every_vocabulary_of_llama_cpps_tree_exports_to_a_folder(llama_source, tmp_path):
    """The one refusal is true: `tokenizers` drops a mark that follows a character of SentencePiece's character map."""
    every = sorted((llama_source / "models").glob("ggml-vocab-*.gguf"))
    assert len(every) > 15
    for path in every if IS_WHOLE_MATRIX else [it for it in every if it.stem.endswith(("gemma-4", "phi-3"))]:
        (folder := tmp_path / path.stem).mkdir()
        hold_to_the_real_library(path, "folder", folder, "" if "nomic-bert-moe" in path.name else "folder")
