"""Real conversions of tiny models: healthy ones pass, and a wrong architecture or size is named."""

import pytest

import tokcheck
from tests.conformance.real_llama import RealLlama, Refused
from tests.conformance.tiny_models import ARCHITECTURES, tiny_gguf, tiny_model
from tests.support import copy_folder, problems, read_gguf, rewrite_gguf

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
PAIR_RULES = {"architecture-mismatch", "shape-mismatch", "epsilon-mismatch", "context-mismatch", "rope-theta-mismatch"}


def errors(report):
    return [(finding.rule, finding.message) for finding in report.findings if finding.severity == "error"]


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_a_correct_conversion_has_no_error(model_type):
    folder = tiny_model(model_type)
    report = tokcheck.compare(folder, tiny_gguf(folder))
    assert errors(report) == errors(tokcheck.check(tiny_gguf(folder))) == errors(tokcheck.check(folder)) == []
    assert PAIR_RULES.isdisjoint(item.rule for item in (*report.skipped, *report.findings))


@pytest.fixture(scope="module")
def gemma(corpus, tmp_path_factory):
    """A tiny Gemma with the published vocabulary, and a copy that calls itself a Llama."""
    root = tmp_path_factory.mktemp("gemma")
    weights = tiny_model("gemma", vocab_size=262144, head_dim=256, hidden_size=32, bos_token_id=2, eos_token_id=1)
    files = {file.name: file.read_bytes() for file in (corpus / "hf" / "gemma-3").glob("tokenizer*")}
    folder = copy_folder(weights, root / "tuned", files)
    relabel = {"config.json": lambda config: config.update(model_type="llama", architectures=["LlamaForCausalLM"])}
    return folder, copy_folder(folder, root / "as-llama", relabel)


def test_gemma_converted_as_llama_has_each_cause_named(gemma, tmp_path):
    folder, as_llama = gemma
    damage = {
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.ggml.scores": lambda scores: [-1000.0] * len(scores),
        "tokenizer.chat_template": CHATML,
    }
    file = rewrite_gguf(tiny_gguf(as_llama), tmp_path / "tuned.gguf", damage)
    compared, alone = tokcheck.compare(folder, file), tokcheck.check(file)
    for report, first in ((compared, "architecture-mismatch"), (alone, "architecture-mislabelled")):
        finding = report.findings[0]
        assert (finding.rule, finding.severity, finding.fix) == (first, "error", None)
        assert "convert again" in finding.help
    assert {"add-bos-mismatch", "scores-mismatch", "template-mismatch"} <= dict(problems(compared)).keys()
    assert "template-foreign" in [effect.rule for finding in compared.findings for effect in finding.consequences]
    assert {"bos-not-added", "scores-flat", "template-foreign"} <= dict(problems(alone)).keys()


def test_a_llama_that_borrows_gemmas_vocabulary_passes(gemma, tmp_path):
    weights = tiny_model("llama", vocab_size=262144, hidden_size=32, tie_word_embeddings=True, bos_token_id=2)
    files = {file.name: file.read_bytes() for file in gemma[0].glob("tokenizer*")}
    report = tokcheck.check(tiny_gguf(copy_folder(weights, tmp_path / "borrower", files)))
    assert {"architecture-mislabelled", "template-foreign"}.isdisjoint(finding.rule for finding in report.findings)


@pytest.mark.parametrize(
    ("key", "value", "rule"),
    [
        ("llama.block_count", 3, "layer-count-wrong"),
        ("llama.block_count", 1, "layer-count-wrong"),
        ("llama.attention.head_count_kv", None, "tensor-shape-wrong"),
        ("llama.feed_forward_length", 256, "tensor-shape-wrong"),
    ],
)
def test_sizes_that_llama_cpp_refuses_are_found_and_repaired(key, value, rule, tmp_path):
    folder = tiny_model("llama")
    file = rewrite_gguf(tiny_gguf(folder), tmp_path / "bad.gguf", {key: value})
    with pytest.raises(Refused):
        RealLlama(file, vocab_only=False)
    assert [name for name, _ in errors(tokcheck.check(file))] == [rule]
    assert [name for name, _ in errors(tokcheck.compare(folder, file))] == ["shape-mismatch"]
    assert tokcheck.fix(file, reference=folder, output=tmp_path / "good.gguf").ok
    assert read_gguf(tmp_path / "good.gguf")[key] == read_gguf(tiny_gguf(folder))[key]
    RealLlama(tmp_path / "good.gguf", vocab_only=False).close()
