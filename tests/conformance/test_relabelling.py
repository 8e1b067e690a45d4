"""A real BPE file under each other `pre` fails when llama.cpp's ids change, and passes when they cannot."""

import pytest

import tokcheck
from tests.conformance.conftest import require_modules
from tests.conformance.real_llama import RealLlama, Refused
from tests.conformance.texts import seeded_texts
from tests.support import rewrite_gguf
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS

TEXTS = seeded_texts(500)
ONE_OF_EACH = list({pre.behaviour: name for name, pre in PRE_TOKENIZERS.items()}.values())


def real_ids(path, texts):
    try:
        with RealLlama(path) as llama:
            return llama.encode_many(texts)
    except Refused:
        return None


@pytest.fixture(scope="module")
def original(hub_folder, convert):
    """The source, its conversion, and the conversion's real ids."""
    require_modules("llama_cpp")
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    converted = convert(folder, "--vocab-only")
    return tokcheck.load(folder), converted, real_ids(converted, TEXTS)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_relabelled(original, tmp_path, name):
    source, converted, ids = original
    relabelled = rewrite_gguf(converted, tmp_path / "relabelled.gguf", {"tokenizer.ggml.pre": name})
    # A few names also force a BOS.
    failing = tokcheck.compare(source, relabelled, ignore="add-bos-mismatch").failing
    changed = real_ids(relabelled, TEXTS) != ids
    if failing and not changed:
        # The probes may reach further than the seeded texts, but then llama.cpp must bear them out.
        proof = [failing[0].evidence["counterexample"]["text"]]
        changed = real_ids(relabelled, proof) != real_ids(converted, proof)
    assert [finding.rule for finding in failing] == (["pre-mismatch"] if changed else [])
    if failing:
        assert "smollm" in failing[0].help
