"""Published models come out as their real runtimes say, and `fix --from` harms none of the corpus."""

import functools
import json
import subprocess

import pytest

import tokcheck
from tests.conformance.correct_pairs import CORRECT_PAIRS
from tests.conformance.real_llama import RealLlama
from tests.conformance.texts import seeded_texts
from tests.support import problems

MISTRAL = "mistral-7b-instruct-v0.3"
HEALTHY = [
    *CORRECT_PAIRS,
    ("llama2c/tokenizer.model", "converted/llama-2.gguf"),
    ("openai-community/gpt2", "gguf/gpt-2.gguf"),
    ("google-bert/bert-base-uncased", "gguf/bert-bge.gguf"),
]
# The pairs that are hard to tell apart: each shares most or all of its vocabulary.
MISMATCHED = [
    ("hf/llama-3-8b", "converted/qwen3.gguf"),
    ("hf/qwen3", "converted/llama-3-8b.gguf"),
    ("hf/qwen3", "published/qwen2.5-instruct.gguf"),
    ("published/qwen2.5-instruct", "converted/qwen3.gguf"),
    ("published/qwen-7b-chat", "converted/qwen3.gguf"),
    ("published/glm-4-9b-chat", "converted/llama-3-8b.gguf"),
    ("hf/phi-3-small", "converted/llama-3-8b.gguf"),
    ("hf/llama-2", "gguf/phi-3.gguf"),
    ("hf/llama-2", f"converted/{MISTRAL}.gguf"),
    ("hf/llama-2", "published/openmath-codellama"),
    ("published/openmath-codellama", "converted/llama-2.gguf"),
    ("published/vila1.5-3b", "gguf/phi-3.gguf"),
    ("published/minicpm-v4", "published/minicpm4.gguf"),
    ("published/wizardcoder-15b", "gguf/refact.gguf"),
    ("published/wizardcoder-15b", "gguf/starcoder.gguf"),
    ("published/yi-6b-chat", "gguf/baichuan.gguf"),
    ("gguf/mpt.gguf", "gguf/gpt-neox.gguf"),
    ("gguf/deepseek-llm.gguf", "gguf/deepseek-coder.gguf"),
    ("hf/llama-3-8b", "hf/qwen3"),
]
# These references state no model settings, or are damaged. They cannot be confirmed, so they give no safe edit.
UNCONFIRMED = [
    ("hf/phi-3-mini", "converted/llama-2.gguf"),
    ("published/phi-3-vision", "gguf/phi-3.gguf"),
    ("hf/phi-2", "gguf/gpt-2.gguf"),
    ("hf/llama-2-damaged", "converted/llama-2.gguf"),
]
TRANSFORMERS_IDS = """
import json, sys, transformers
options = {"use_fast": sys.argv[2] == "fast", "trust_remote_code": False}
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1], **options)
print(json.dumps([tokenizer.convert_tokens_to_ids(tokenizer.tokenize(text)) for text in json.load(sys.stdin)]))
"""
# test_converter.py holds this to the real one.
STOP_THE_CONVERTER = ("internvl2-2b", "glm-4-9b-chat")


@pytest.fixture(scope="module")
def checked(corpus):
    return functools.cache(lambda name: tokcheck.check(corpus / "published" / name))


@pytest.fixture
def own_class_ids(corpus):
    """The ids, by folder and text, that the folders' own classes gave. The corpus does not hold their code."""
    return json.loads((corpus / "published/own-class-ids.json").read_bytes())


@pytest.fixture
def real_ids(transformers4_python):
    """As transformers 4 gives them."""

    def real_ids(folder, texts, kind="slow"):
        command = [transformers4_python, "-c", TRANSFORMERS_IDS, folder, kind]
        environment = {"HF_HUB_OFFLINE": "1"}
        return json.loads(subprocess.check_output(command, input=json.dumps(texts), text=True, env=environment))

    return real_ids


def behaviour(path, texts):
    with RealLlama(path) as llama:
        return llama.encode_many(texts, add_special=True), llama.stops()


def skipped(report):
    return {skip.rule: skip.reason for skip in report.skipped}


@pytest.mark.parametrize(("reference", "healthy"), HEALTHY)
def test_no_healthy_file_gets_other_ids(corpus, hub_folder, tmp_path, reference, healthy):
    source = corpus / reference if (corpus / reference).exists() else hub_folder(reference)
    report = tokcheck.fix(corpus / healthy, reference=source, output=tmp_path / "out.gguf")
    model = tokcheck.load(corpus / healthy)
    markers = [f"a{text} b" for text in (*model.tokens[:8], *model.tokens[-400:]) if text.isprintable()]
    texts = [*seeded_texts(200), *markers, "[gMASK]sop<|user|> hi<|assistant|>"]
    result = tmp_path / "out.gguf" if report.written else corpus / healthy
    assert behaviour(result, texts) == behaviour(corpus / healthy, texts)
    # BERT's vocabulary stands in for that of a smaller model, so it is rightly no source for it.
    assert report.ok or "bert" in reference, problems(report)


@pytest.mark.parametrize(("reference", "other"), MISMATCHED)
def test_no_mismatched_pair_is_written(corpus, tmp_path, reference, other):
    report = tokcheck.fix(corpus / other, reference=corpus / reference, output=tmp_path / "out", unsafe=True)
    assert [finding.rule for finding in report.findings] in (["unrelated-tokenizers"], ["reference-not-source"])
    assert (report.exit_status, list(tmp_path.iterdir())) == (1, [])


@pytest.mark.parametrize(("reference", "other"), UNCONFIRMED)
def test_an_unconfirmed_source_writes_nothing_unasked(corpus, tmp_path, reference, other):
    report = tokcheck.fix(corpus / other, reference=corpus / reference, output=tmp_path / "out")
    assert (report.edits, list(tmp_path.iterdir())) == ((), [])


def test_chatglm3_has_the_ids_of_its_class(corpus, own_class_ids):
    folder = corpus / "published/chatglm3-6b"
    report = tokcheck.fix(f"{folder}.gguf", reference=folder, unsafe=True)
    assert (report.ok, report.edits) == (True, ())
    assert "ChatGLMTokenizer" in skipped(report)["tokens-extra"]
    expected = own_class_ids["chatglm3-6b"]
    with RealLlama(f"{folder}.gguf") as llama:
        assert llama.encode_many(list(expected)) == list(expected.values())


def test_internvl2_has_the_ids_of_its_class(corpus, checked, own_class_ids):
    model, expected = tokcheck.load(corpus / "published/internvl2-2b"), own_class_ids["internvl2-2b"]
    assert {text: model.encode(text, add_special=False) for text in expected} == expected
    assert problems(checked("internvl2-2b")) == [("converter-stops", "warning")]


@pytest.mark.parametrize(
    ("name", "texts", "kind"),
    [
        ("vila1.5-3b", ["Hello world", "<s>Hello</s> world"], "slow"),
        ("clip-l-flux", ["A photo of a cat !", "it's  2 Ünïcode\nlines, 100%"], "fast"),
    ],
)
def test_ids_are_those_of_the_real_class(corpus, checked, real_ids, name, texts, kind):
    model = tokcheck.load(corpus / "published" / name)
    assert [model.encode(text, add_special=False) for text in texts] == real_ids(model.path, texts, kind)
    assert problems(checked(name)) == []


@pytest.mark.parametrize("name", ["qwen-7b-chat", "glm-4-9b-chat"])
def test_what_a_class_holds_is_said_to_be_unknown(checked, name):
    assert problems(checked(name)) == [("converter-stops", "warning")] * (name in STOP_THE_CONVERTER)
    assert checked(name).not_encoded or "own tokenizer class" in skipped(checked(name))["class-replaces-pipeline"]


@pytest.mark.parametrize("name", ["qwen3-asr", "qwen2.5-omni", "glm-4-9b-chat", "qwen2.5-instruct", "wizardcoder-15b"])
def test_sound_folder_passes_with_its_rows_checked(checked, name):
    assert checked(name).ok, problems(checked(name))
    assert "embedding-rows-mismatch" not in skipped(checked(name))


@pytest.mark.parametrize("name", ["minicpm4", "yi-6b-chat"])
def test_a_conversion_that_splits_markers_fails_and_is_mended(corpus, real_ids, tmp_path, name):
    folder, fixed = corpus / "published" / name, tmp_path / "fixed.gguf"
    assert tokcheck.compare(folder, f"{folder}.gguf").exit_status == 1
    assert tokcheck.fix(f"{folder}.gguf", reference=folder, output=fixed).ok
    texts = [
        "Hello world",
        "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n",
        "<filename>0 <SEP>.",
        "if a:\n    b",
    ]
    with RealLlama(fixed) as llama:
        assert llama.encode_many(texts) == real_ids(folder, texts)


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("openmath-codellama", ("embedding-rows-mismatch", "error")),
        ("deepseek-coder", ("flag-needs-transformers-4", "warning")),
        ("phi-3-vision", ("class-replaces-pipeline", "warning")),
        ("minicpm-v4", ("special-token-unregistered", "warning")),
    ],
)
def test_real_faults_are_named(checked, name, finding):
    assert finding in problems(checked(name))
    assert checked(name).ok is (finding[1] == "warning")
