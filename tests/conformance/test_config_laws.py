"""The table of config facts is upstream's, and transformers raises on just the values that tokcheck calls errors."""

import json
import runpy
import sys

import pytest

import tokcheck
from tests.compare.rules.configs.changing import CONFIG, GENERATION, SETTINGS, folder_with
from tests.conformance.conftest import require_modules
from tests.support import FIXTURES, ROOT, problems

SAMPLED = [("temperature", 0.0), ("temperature", 2), ("temperature", 0.5), ("top_k", -1), ("top_k", 0), ("top_p", 1.5)]
CHANGES = [
    *({SETTINGS: {"padding_side": side}} for side in ("Left", "left")),
    *({SETTINGS: {"model_max_length": limit}} for limit in ("512", 512.0, 1e30, -1, None)),
    {SETTINGS: {"add_special_tokens": True}},
    *({CONFIG: {"pad_token_id": pad}} for pad in (640, -1)),
    *({CONFIG: {"torch_dtype": name}} for name in ("bf16", "auto", "float32")),
    *({CONFIG: {"num_key_value_heads": heads}} for heads in (2, 3)),
    *({CONFIG: {"rope_scaling": {"type": kind, "factor": 2.0}}} for kind in ("yarn", "llama3", "novel")),
    {CONFIG: {"layer_types": ["full_attention"]}},
    {CONFIG: {"hidden_act": "novel"}},
    *({GENERATION: {"do_sample": True, key: value}} for key, value in SAMPLED),
    *({GENERATION: {"bad_words_ids": words}} for words in ([], [[999]], [[5]])),
    {GENERATION: {"suppress_tokens": [999]}},
    {GENERATION: {"forced_eos_token_id": 999}},
    {GENERATION: {"num_return_sequences": 2}},
]


def test_the_facts_are_upstreams(transformers4_python):
    require_modules("transformers")
    script = runpy.run_path(str(ROOT / "scripts/generate_config_facts.py"))
    assert script["facts"](transformers4_python, sys.executable) == json.loads(script["TARGET"].read_bytes())


def generate_from(folder):
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

    inputs = AutoTokenizer.from_pretrained(folder)(["a b"], truncation=True, return_tensors="pt")
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    model.generation_config = GenerationConfig.from_pretrained(folder)
    model.generate(**inputs, max_new_tokens=2)


@pytest.mark.parametrize("change", CHANGES, ids=str)
def test_an_error_is_what_transformers_raises_on(tmp_path, change):
    require_modules("transformers", "torch")
    folder = folder_with(tmp_path, "bpe", change)
    if any(severity == "error" for _, severity in problems(tokcheck.check(folder))):
        with pytest.raises(Exception):  # noqa: B017  transformers raises a different type for nearly every value
            generate_from(folder)
    else:
        generate_from(folder)


@pytest.mark.parametrize("base", ["bpe", "spm", "unigram", "wordpiece"])
def test_saving_again_changes_no_setting(tmp_path, base):
    require_modules("transformers")
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    AutoTokenizer.from_pretrained(FIXTURES / base).save_pretrained(tmp_path)
    AutoConfig.from_pretrained(FIXTURES / base).save_pretrained(tmp_path)
    if (FIXTURES / base / GENERATION).exists():
        GenerationConfig.from_pretrained(FIXTURES / base).save_pretrained(tmp_path)
    assert [rule for rule, _ in problems(tokcheck.compare(FIXTURES / base, tmp_path)) if "config" in rule] == []


@pytest.mark.parametrize("empty", ["", {"__type": "AddedToken", "content": ""}], ids=["text", "object"])
@pytest.mark.parametrize("roles", [["unk"], ["bos", "eos"], ["unk", "eos"], ["unk", "bos", "eos"]], ids="-".join)
def test_empty_special_tokens(tmp_path, roles, empty):
    require_modules("transformers")
    from transformers import AutoTokenizer

    folder = folder_with(tmp_path, "spm", {SETTINGS: {f"{role}_token": empty for role in roles}})
    (folder / "tokenizer.json").unlink()
    if ("config-value-refused", "error") in problems(tokcheck.check(folder)):
        with pytest.raises(RecursionError):
            AutoTokenizer.from_pretrained(folder)
    else:
        assert AutoTokenizer.from_pretrained(folder)("a").input_ids
