"""Catches the slips that are easy to make in a new row."""

from dataclasses import fields

import pytest

from tokcheck.knowledge.families import ARCHITECTURES, BY_MODEL_TYPE, FAMILIES, family_of, tiktoken_pattern_of
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes.network.config import ModelConfig
from tokcheck.runtimes.transformers.rope_readers import OLD_READERS


def vocabulary_with(landmarks):
    texts = [""] * (max(landmarks) + 1)
    for token_id, text in landmarks.items():
        texts[token_id] = text
    return Vocab(texts, bytes([Kind.NORMAL]) * len(texts), Spelling.BYTE_LEVEL)


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_a_family_is_found_by_its_landmarks(family):
    vocab = vocabulary_with(family.landmarks)
    assert family_of(vocab) is (None if family.is_pattern_only else family)
    assert tiktoken_pattern_of(vocab) == family.tiktoken_pattern
    assert family.pre in (None, *PRE_TOKENIZERS)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_names_only_what_exists(name):
    architecture = ARCHITECTURES[name]
    assert set(architecture.incomparable) <= {field.name for field in fields(ModelConfig)}
    assert set(architecture.factor_tensors) <= {"llama3", "longrope"}
    for model_type in architecture.model_types:
        assert BY_MODEL_TYPE[model_type.name] is architecture
        assert set(model_type.needs_no_old_keys_for) <= OLD_READERS.keys()
