"""`--engine`, tiktoken files and tekken.json against the real libraries."""

import base64
import json
import shutil
from pathlib import Path

import mistral_common
import pytest
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from tokenizers import Tokenizer

import tokcheck
from tests.conformance.texts import seeded_texts
from tests.support import FIXTURES, problems, rewrite_gguf
from tokcheck.knowledge.families import FAMILIES
from tokcheck.model.spelling import from_byte_level

TEKKEN = Path(mistral_common.__file__).parent / "data/tekken_240718.json"


def test_the_real_llama_cpp_gives_the_same_findings():
    pair = FIXTURES / "bpe", FIXTURES / "bpe-faulty.gguf"
    real, modelled = tokcheck.compare(*pair, engine="llama.cpp"), tokcheck.compare(*pair)
    assert real.pairs[0].runtimes[1].startswith("llama-cpp-python")
    assert real.findings == modelled.findings


def test_an_abort_of_llama_cpp_is_a_finding(tmp_path):
    changes = {"tokenizer.ggml.tokens": lambda old: [*old[:400], old[401], *old[401:]]}
    report = tokcheck.check(rewrite_gguf(FIXTURES / "spm.gguf", tmp_path / "twice.gguf", changes), engine="llama.cpp")
    assert report.exit_status == 1


def test_the_real_transformers_shows_its_class_rebuild(smollm2, convert):
    gguf = convert(smollm2, "--vocab-only")
    assert tokcheck.compare(smollm2, gguf).ok
    assert ("pre-mismatch", "warning") in problems(tokcheck.compare(smollm2, gguf, engine="transformers"))


def test_tekken_encodes_as_mistral_common_does():
    real, ours = Tekkenizer.from_file(TEKKEN), tokcheck.load(TEKKEN)
    assert ours.tokens[:1000] == [real.id_to_piece(token_id) for token_id in range(1000)]
    for text in seeded_texts(300):
        if not any(special in text for special in ours.tokens[:20]):
            assert ours.encode(text) == real.encode(text, bos=True, eos=False)


def test_a_tekken_conversion_passes(corpus, convert, tmp_path):
    config = json.loads((corpus / "hf/mistral-7b-instruct-v0.3/config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "vocab_size": 131072}))
    shutil.copy(TEKKEN, tmp_path / "tekken.json")
    report = tokcheck.compare(tmp_path / "tekken.json", convert(tmp_path, "--vocab-only"))
    assert [rule for rule, severity in problems(report) if severity == "error"] == []


def test_llama_3s_tokenizer_model_is_a_tiktoken_file(corpus, tmp_path):
    source = corpus / "hf/llama-3-8b/tokenizer.json"
    vocab = json.loads(source.read_text())["model"]["vocab"]
    lines = (f"{base64.b64encode(from_byte_level(text)).decode()} {rank}\n" for text, rank in vocab.items())
    (tmp_path / "tokenizer.model").write_text("".join(lines))
    real, ours = Tokenizer.from_file(str(source)), tokcheck.load(tmp_path / "tokenizer.model")
    for text in ("Cửa Việt", "I'M 12345 years  old\n\n"):
        assert ours.encode(text) == real.encode(text).ids
    report = tokcheck.compare(ours, corpus / "converted/llama-3-8b.gguf")
    assert [rule for rule, severity in problems(report) if severity == "error"] == ["pre-mismatch"]


@pytest.mark.parametrize(("folder", "pre"), [("llama-3-8b", "llama-bpe"), ("qwen3", "qwen2"), ("falcon", "falcon")])
def test_the_name_that_fits_a_real_folder(corpus, folder, pre):
    [finding] = tokcheck.check(corpus / "hf" / folder, select="pre-for-conversion").findings
    assert finding.evidence["fits"][0] == pre


def test_every_family_is_recognised_in_a_real_file(corpus, smollm2):
    files = [*corpus.glob("converted/*.gguf"), *corpus.glob("gguf/*.gguf"), smollm2, TEKKEN]
    tables = [tokcheck.load(file).tokens for file in files]
    found = {f.name for f in FAMILIES for t in tables if all(t[i : i + 1] == [x] for i, x in f.landmarks.items())}
    # No file of the first Gemma vocabulary is at hand.
    assert found >= {family.name for family in FAMILIES if not family.is_pattern_only} - {"Gemma"}


def test_llama2cs_real_tokenizer_files_pass_against_their_source(corpus):
    source, *exports = (
        corpus / "llama2c" / name for name in ("tokenizer.model", "tokenizer.bin", "tokenizer-mojo.bin")
    )
    assert tokcheck.compare(source, *exports).ok
    # As run.c gives them: it knows no special tokens in text, and no `▁`.
    assert tokcheck.load(exports[0]).encode("<s>a</s>") == [1, 529, 29879, 29958, 29874, 829, 29879, 29958]
    assert tokcheck.load(exports[0]).encode("a▁b") == [1, 263, 229, 153, 132, 29890]
