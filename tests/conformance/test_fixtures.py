"""The fixtures are what they claim to be, by the real runtimes and without tokcheck."""

import json
import sys

import pytest
from gguf import GGUFReader, GGUFValueType
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from tests.conformance.conftest import require_modules, run
from tests.conformance.real_llama import RealLlama
from tests.support import FIXTURES, ROOT, Typed, read_gguf, rewrite_gguf

LINES = [line for line in (FIXTURES / "text.txt").read_text(encoding="utf-8").splitlines() if line]
TEXTS = [*LINES, "a\n\nb\n\n\n  c", "Quixote of Zanzibar", "ﬁne Ａ… 987654", "unseen: ж 𝄞"]
WITH_SPECIALS = {
    "spm": "<s>[INST] Hello [/INST] the boat</s>the light",
    "bpe": "<|im_start|>user\n<think>Hello<|im_end|>\n<|reserved_0|>",
    "unigram": "the boat</s>",
    "wordpiece": "the [MASK] boat [SEP] the light",
}


@pytest.fixture(autouse=True)
def _real_llama_is_installed():
    require_modules("llama_cpp")


def folder_ids(name, texts):
    tokenizer = Tokenizer.from_file(str(FIXTURES / name / "tokenizer.json"))
    return [tokenizer.encode(text).ids for text in texts]


def llama_ids(name, texts):
    with RealLlama(FIXTURES / f"{name}.gguf") as llama:
        return llama.encode_many(texts, add_special=True)


@pytest.mark.parametrize("name", WITH_SPECIALS)
def test_llama_cpp_gives_the_folders_ids(name):
    texts = [*TEXTS, WITH_SPECIALS[name]]
    assert llama_ids(name, texts) == folder_ids(name, texts)


@pytest.mark.parametrize(
    ("name", "file", "added"), [("spm", "tokenizer.model", "add_bos"), ("unigram", "spiece.model", "add_eos")]
)
def test_sentencepiece_gives_the_folders_ids(name, file, added):
    processor = SentencePieceProcessor(model_file=str(FIXTURES / name / file))
    assert processor.encode(TEXTS, **{added: True}) == folder_ids(name, TEXTS)


def test_llama_cpp_stops_where_the_bpe_folder_does():
    declared = json.loads((FIXTURES / "bpe" / "generation_config.json").read_bytes())["eos_token_id"]
    with RealLlama(FIXTURES / "bpe.gguf") as llama:
        assert llama.stops() == set(declared)


@pytest.mark.parametrize("text", ["the boat", "<|im_start|>", "it.\n\nQuixote"])
def test_each_demo_fault_changes_ids(text):
    assert llama_ids("bpe-faulty", [text]) != folder_ids("bpe", [text])


def test_script_makes_the_committed_files(llama_source, transformers4_python, tmp_path, monkeypatch):
    require_modules("torch", "transformers")
    monkeypatch.chdir(ROOT)
    run(sys.executable, "-m", "fixtures.make_fixtures", llama_source, transformers4_python, "--output", tmp_path)
    made = [file.relative_to(tmp_path) for file in tmp_path.rglob("*") if file.is_file()]
    assert made
    assert [file for file in made if (tmp_path / file).read_bytes() != (FIXTURES / file).read_bytes()] == []


def test_rewriting_changes_only_what_was_asked(tmp_path):
    changes = {"general.name": lambda old: old + "!", "tokenizer.ggml.pre": None, "new": Typed(7, GGUFValueType.INT8)}
    reader = GGUFReader(rewrite_gguf(FIXTURES / "spm.gguf", tmp_path / "new.gguf", changes))
    expected = read_gguf(FIXTURES / "spm.gguf") | {"general.name": "Spm!", "new": 7}
    del expected["tokenizer.ggml.pre"]
    assert {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")} == expected
    assert reader.fields["new"].types == [GGUFValueType.INT8]


def test_rewriting_keeps_the_weights(smollm2_q4, tmp_path):
    rewritten = rewrite_gguf(smollm2_q4, tmp_path / "new.gguf", {"general.description": "moves the tensors"})
    with RealLlama(rewritten, vocab_only=False) as llama:
        assert llama.greedy("The capital of France is", 1) == " Paris"
