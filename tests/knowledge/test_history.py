"""The histories end where the other tables stand, and cover what tokcheck asks of them."""

import itertools
from pathlib import Path

import pytest

from tokcheck.knowledge import history, pins
from tokcheck.knowledge.history import LLAMA_CPP, TRANSFORMERS
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS
from tokcheck.knowledge.targets import measured_versions
from tokcheck.knowledge.transformers import situation, type_family
from tokcheck.knowledge.transformers_classes import minor_of, release


def test_the_newest_build_knows_the_pre_names_that_the_encoder_has():
    assert set(LLAMA_CPP.at("pre", measured_versions("llama.cpp")[-1])) == set(PRE_TOKENIZERS)
    assert pins.LLAMA_CPP_HISTORY.split()[-1].startswith(f"{pins.LLAMA_CPP_PYTHON}:")


@pytest.mark.parametrize("major", [4, 5])
def test_the_newest_releases_are_those_of_the_class_tables(major):
    assert set(TRANSFORMERS.at("type", minor_of(major))) == set(release(major).model_types)


@pytest.mark.parametrize("version", TRANSFORMERS.measured("choice"))
def test_the_choice_of_class_was_measured_for_every_folder_that_names_one(version):
    table, cases = release(version), set()
    for kind, name in itertools.product(
        ("llama", "qwen2", "gpt2", "mistral", "new", None), ("GPT2Tokenizer", "LlamaTokenizer")
    ):
        registered = table.by_model_type.get(kind or "")
        family = type_family(kind is not None, registered, (kind or "") in table.overriding_types)
        cases |= {situation(family, name, registered, True, is_byte_level) for is_byte_level in (True, False)}
    assert cases <= set(table.choices)


def test_the_histories_stay_small():
    assert sum(file.stat().st_size for file in Path(history.__file__).parent.glob("history_*")) < 500_000
