"""Each planted fault is repaired in a whole model, and the real runtimes agree that it is."""

import functools
import hashlib
import json
import subprocess
import sys

import gguf
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import tokcheck
from tests.conformance import faults
from tests.conformance.real_llama import RealLlama
from tests.conformance.texts import seeded_texts
from tests.support import FIXTURES, copy_folder, problems, read_gguf

CASES = [(base, fault) for base, fault in faults.cases(faults.FAULTS) if fault.rule]
PROMPT = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "head_dim": 16}


def with_tiny_weights(folder, target):
    config = json.loads((folder / "config.json").read_text())
    shape = {**TINY, "num_attention_heads": 2, "num_key_value_heads": 2}
    target = copy_folder(folder, target, {"config.json": json.dumps({**config, **shape})})
    torch.manual_seed(0)
    scratch = target.with_name("weights")
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(target)).save_pretrained(scratch)
    (scratch / "model.safetensors").rename(target / "model.safetensors")
    return target


@pytest.fixture(scope="module")
def whole(corpus, hub_folder, smollm2, smollm2_q4, convert, tmp_path_factory):
    """`whole(base)` gives a folder and a conversion of it with weights."""
    plain = {
        faults.BPE: hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct"),
        faults.SPM: corpus / "hf/llama-2",
        faults.MISTRAL: corpus / "hf/mistral-7b-instruct-v0.3",
    }

    @functools.cache
    def whole(base):
        if base == faults.BPE:
            return smollm2, smollm2_q4
        scratch, folder = tmp_path_factory.mktemp(base), plain[base.removesuffix("-tuned")]
        if base in faults.TUNED:
            folder = faults.add_tokens(folder, scratch / "tuned")
        folder = with_tiny_weights(folder, scratch / "model")
        if base == faults.MISTRAL:
            (folder / "tokenizer.model.v3").replace(folder / "tokenizer.model")
        return folder, convert(folder, "--outtype", "f16")

    return whole


def behaviour(path, witness, generates):
    with RealLlama(path, vocab_only=False) as llama:
        ids = llama.encode_many([witness, PROMPT, *seeded_texts(50)], add_special=True)
        return ids, llama.stops(), generates and llama.greedy(PROMPT, 8)


healthy_behaviour = functools.cache(behaviour)


def tensor_digest(path, size):
    return hashlib.sha1(path.read_bytes()[-size:]).hexdigest()


@functools.cache
def tensor_size(path):
    return path.stat().st_size - int(gguf.GGUFReader(path).data_offset)


@pytest.mark.parametrize(("base", "fault"), CASES, ids=[f"{fault.name}-{base}" for base, fault in CASES])
def test_planted_fault_is_repaired(whole, tmp_path, base, fault):
    folder, healthy = whole(base)
    planted = fault.plant(healthy, tmp_path / "model.gguf")

    report = tokcheck.fix(planted, reference=folder, in_place=True)

    assert report.written
    assert report.ok, problems(report)
    assert fault.rule not in dict(problems(report))
    generates = base == faults.BPE
    assert behaviour(planted, fault.witness, generates) == healthy_behaviour(healthy, fault.witness, generates)
    assert tensor_digest(planted, tensor_size(healthy)) == tensor_digest(healthy, tensor_size(healthy))
    again = tokcheck.fix(planted, reference=folder, in_place=True)
    assert (again.edits, again.written) == ((), ())
    planted.unlink()  # a hundred copies of SmolLM2 would fill a small disk


@pytest.mark.parametrize("base", faults.PLAIN)
def test_gguf_reader_reads_a_file_whose_header_grew(whole, tmp_path, base):
    folder, healthy = whole(base)
    emptied = {faults.TOKENS: lambda old: old[:-3000], faults.TYPES: None}
    planted = faults.Fault("", (), lambda _: emptied, None, "error").plant(healthy, tmp_path / "model.gguf")
    assert tokcheck.fix(planted, reference=folder, in_place=True).ok
    fixed, original = gguf.GGUFReader(planted), gguf.GGUFReader(healthy)
    assert fixed.fields[faults.TOKENS].contents() == original.fields[faults.TOKENS].contents()
    assert all((one.data == other.data).all() for one, other in zip(fixed.tensors, original.tensors, strict=True))


def test_llama_3_is_repaired_from_its_folder(corpus, tmp_path):
    folder, broken, fixed = corpus / "hf/llama-3-8b", corpus / "converted/llama-3-8b.gguf", tmp_path / "fixed.gguf"
    assert tokcheck.fix(broken, reference=folder, output=fixed).ok
    assert read_gguf(fixed)["tokenizer.ggml.pre"] == "llama-bpe"
    with RealLlama(fixed) as llama:
        assert llama.encode("Cửa Việt", add_special=True) == AutoTokenizer.from_pretrained(folder).encode("Cửa Việt")


def test_llama_3s_stop_tokens_are_repaired_by_a_guess(corpus, tmp_path):
    folder = copy_folder(corpus / "hf/llama-3-8b", tmp_path / "model")
    assert not tokcheck.fix(folder, in_place=True).ok
    assert tokcheck.fix(folder, in_place=True, unsafe=True).ok
    has_own = (folder / "generation_config.json").exists()
    config = AutoConfig.from_pretrained(folder)
    generation = GenerationConfig.from_pretrained(folder) if has_own else GenerationConfig.from_model_config(config)
    assert AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids("<|eot_id|>") in generation.eos_token_id


VALUES = """
import json, sys, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
stops = transformers.GenerationConfig.from_pretrained(sys.argv[1]).eos_token_id
print(json.dumps([tokenizer.encode("the boat"), tokenizer.eos_token_id, stops, tokenizer.chat_template]))
"""


@pytest.mark.parametrize("name", ["spm", "bpe"])
def test_an_edited_folder_agrees_under_both_versions_of_transformers(cli, transformers4_python, tmp_path, name):
    folder = copy_folder(FIXTURES / name, tmp_path / "model")
    bos = tokcheck.load(folder).special_ids["bos"]
    expected = [AutoTokenizer.from_pretrained(folder).encode("the boat")[1:], bos, bos, "{{ messages }}"]
    cli("set", folder, "add_bos=false", f"eos={bos}", f"stops={bos}", "chat_template={{ messages }}", "--in-place")
    for python in (transformers4_python, sys.executable):
        assert json.loads(subprocess.check_output([python, "-c", VALUES, folder])) == expected
