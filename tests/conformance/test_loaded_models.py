"""`check` on a transformers model in memory gives what it gives for the same model once saved."""

import pytest

import tokcheck
from tests.conformance.tiny_models import tiny_model
from tests.support import problems


def loaded(folder):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    return AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("model_type", ["llama", "gemma2", "mixtral", "qwen3_moe", "phi"])
def test_as_when_saved(model_type, tmp_path):
    model, tokenizer = loaded(tiny_model(model_type))
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    assert problems(tokcheck.check(model, tokenizer)) == problems(tokcheck.check(tmp_path))


def test_faults_made_in_memory():
    from peft import LoraConfig, get_peft_model

    model, tokenizer = loaded(tiny_model("llama"))
    assert tokcheck.check(model).ok
    tokenizer.add_tokens(["<tool>"])
    assert ("embedding-rows-mismatch", "error") in problems(tokcheck.check(model, tokenizer))
    model.resize_token_embeddings(len(tokenizer))
    assert tokcheck.check(model, tokenizer).ok
    model.model.norm.weight.data[3] = float("nan")
    assert ("weights-not-finite", "error") in problems(tokcheck.check(model, tokenizer))
    model.generation_config.eos_token_id = 9999
    assert not tokcheck.check(get_peft_model(model, LoraConfig()), tokenizer).ok
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    assert tokcheck.check(model, tokenizer).ok  # PEFT has put its layers into this model too


def test_a_model_that_came_from_nowhere_needs_its_tokenizer():
    model, _ = loaded(tiny_model("llama"))
    model.config.name_or_path = ""
    with pytest.raises(tokcheck.TokcheckError, match=r"check\(model, tokenizer\)"):
        tokcheck.check(model)


def test_show_gives_the_size_that_transformers_counts(smollm2, smollm2_q4):
    from tokcheck.api.inputs import open_model
    from tokcheck.api.network_facts import network_facts

    facts = [network_facts(open_model(path)) for path in (smollm2, smollm2_q4)]
    assert [it["parameters"] for it in facts] == [loaded(smollm2)[0].num_parameters()] * 2
    assert [(it["quantization"], it["context"], it["rope"]["theta"]) for it in facts] == [
        (None, 8192, 1e5),
        ("Q4_K_M", 8192, 1e5),
    ]
