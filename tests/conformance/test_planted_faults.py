"""Each fault, planted alone in a real conversion, is named by one finding as severe as the real runtime warrants."""

import functools
import json
from collections import Counter

import jinja2
import pytest
from tokenizers import Tokenizer

import tokcheck
from tests.conformance import faults
from tests.conformance.conftest import require_modules
from tests.conformance.real_llama import RealLlama, Refused
from tests.conformance.texts import seeded_texts
from tests.support import copy_folder, problems, read_gguf

# What llama.cpp's chat programs use when a file has no template.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
CONVERSATION = [{"role": "user", "content": "Hello"}]
PROBES = seeded_texts(200)


def each(table):
    cases = faults.cases(table)
    return pytest.mark.parametrize(("base", "fault"), cases, ids=[f"{fault.name}-{base}" for base, fault in cases])


@pytest.fixture(scope="module")
def healthy(corpus, hub_folder, convert, tmp_path_factory):
    """`healthy(base)` gives a folder and its real conversion."""
    require_modules("llama_cpp")
    in_corpus = {faults.SPM: "llama-2", faults.MISTRAL: "mistral-7b-instruct-v0.3", faults.LLAMA3: "llama-3-8b"}

    @functools.cache
    def healthy(base):
        if base in in_corpus:
            return corpus / "hf" / in_corpus[base], corpus / "converted" / f"{in_corpus[base]}.gguf"
        if base == faults.BPE:
            folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
        else:
            folder = faults.add_tokens(healthy(base.removesuffix("-tuned"))[0], tmp_path_factory.mktemp("hf") / base)
        return folder, convert(folder, "--vocab-only")

    return healthy


@functools.cache
def problems_of(reference, candidate):
    return Counter(problems(tokcheck.compare(reference, candidate)))


def new_problems(healthy_pair, faulty_pair):
    return list((problems_of(*faulty_pair) - problems_of(*healthy_pair)).elements())


def chat_prompt(path, llama):
    metadata, ids = read_gguf(path), llama.special_ids()
    names = {f"{role}_token": metadata[faults.TOKENS][ids[role]] for role in ("bos", "eos")}
    template = jinja2.Template(metadata.get(faults.TEMPLATE, CHATML), trim_blocks=True, lstrip_blocks=True)
    return template.render(messages=CONVERSATION, add_generation_prompt=True, **names)


@functools.cache
def behaviour(path, texts, use):
    """What llama.cpp does for a caller that parses and prints special tokens, and in one other use if named."""
    try:
        with RealLlama(path) as llama:
            ids = llama.encode_many([chat_prompt(path, llama), *texts], add_special=True)
            uses = {
                "plain text": llama.decode_many(ids, special=False),
                "infill": [llama.special_ids()[role] for role in ("fim_pre", "fim_suf", "fim_mid")],
            }
            return {"ids": ids, "text": llama.decode_many(ids), "stops": llama.stops(), "use": use and uses[use]}
    except Refused:
        return "refused"


def tokenizers_ids(path, text):
    return Tokenizer.from_file(str(path)).encode(text, add_special_tokens=False).ids


def llama_ids(path, text):
    with RealLlama(path) as llama:
        return llama.encode(text)


@pytest.mark.parametrize("base", [*faults.PLAIN, *faults.TUNED, faults.MISTRAL])
def test_healthy_pair_passes(healthy, base):
    assert [rule for rule, severity in problems_of(*healthy(base)) if severity == "error"] == []


@each(faults.FAULTS)
def test_fault_in_gguf(healthy, tmp_path, base, fault):
    folder, converted = healthy(base)
    planted = fault.plant(converted, tmp_path / "planted.gguf")
    assert planted.read_bytes() != converted.read_bytes()

    texts = (fault.witness,) if fault.severity == "error" else (fault.witness, *PROBES)
    before, after = behaviour(converted, texts, fault.seen_by), behaviour(planted, texts, fault.seen_by)
    assert before != "refused"
    assert (after != before) == (fault.severity == "error"), "llama.cpp warrants another severity"

    expected = [(fault.rule, fault.severity)] if fault.rule else []
    assert new_problems((folder, converted), (folder, planted)) == expected


@each(faults.RUNTIME_LIMITS)
def test_setting_that_gguf_cannot_hold(healthy, tmp_path, base, fault):
    folder, converted = healthy(base)
    original, edited = folder / "tokenizer.json", fault.plant(folder, tmp_path)

    ids = llama_ids(converted, fault.witness)
    assert tokenizers_ids(original, fault.witness) == ids != tokenizers_ids(edited, fault.witness)

    assert new_problems((original, converted), (edited, converted)) == []
    findings = tokcheck.compare(edited, converted).findings
    assert {finding.blame for finding in findings if finding.rule == fault.rule} == {"runtime"}


@each(faults.JSON_FAULTS)
def test_fault_in_tokenizer_json(healthy, tmp_path, base, fault):
    folder, _ = healthy(base)
    original, planted = folder / "tokenizer.json", fault.plant(folder, tmp_path)

    assert tokenizers_ids(original, fault.witness) != tokenizers_ids(planted, fault.witness)

    assert new_problems((original, original), (original, planted)) == [(fault.rule, "error")]


@pytest.mark.parametrize("base", faults.TUNED)
def test_stop_token_dropped_by_the_converter(healthy, convert, tmp_path, base):
    folder, converted = healthy(base)
    stops = [2, faults.id_of(read_gguf(converted), "<|tool|>")]
    edited = copy_folder(folder, tmp_path / base, {"generation_config.json": json.dumps({"eos_token_id": stops})})
    reconverted = convert(edited, "--vocab-only")

    with RealLlama(reconverted) as llama:
        assert [stop in llama.stops() for stop in stops] == [True, False]

    assert new_problems((folder, converted), (edited, reconverted)) == [("stop-token-lost", "error")]


def test_legacy_flag_that_only_transformers_reads(healthy, tmp_path):
    require_modules("transformers")
    from transformers import AutoTokenizer

    folder, _ = healthy(faults.SPM)
    planted = copy_folder(folder, tmp_path, {"tokenizer_config.json": lambda settings: settings.update(legacy=False)})

    before, after = (AutoTokenizer.from_pretrained(path).encode("a</s>b") for path in (folder, planted))
    assert before != after

    # A warning: tokenizer.json, which decides a folder's ids, is the same.
    assert new_problems((folder, folder), (folder, planted)) == [("legacy-mismatch", "warning")]
