import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.runtimes.llamacpp import cases
from tests.runtimes.llamacpp.vocabularies import bpe, metadata, spm
from tokcheck.knowledge.gguf_keys import EXPECTED_TYPES
from tokcheck.knowledge.llamacpp import MODELS
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS
from tokcheck.model.errors import TokcheckError
from tokcheck.model.gguf import ROLE_KEYS, TOKENS_KEY, Field, GgufType
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.llamacpp.encoding.encoder import ExactEncoder
from tokcheck.runtimes.llamacpp.vocab.loader import load_vocab


def origins(stops):
    return {token_id: stop.origin for token_id, stop in stops.items()}


@pytest.mark.parametrize("name", cases.REFUSALS)
def test_one_fault_gives_one_refusal(name):
    fields, cause, key = cases.REFUSALS[name]
    refusals = load_vocab(fields).refusals
    assert [(refusal.cause, refusal.location.removeprefix("tokenizer.ggml.")) for refusal in refusals] == [(cause, key)]


@pytest.mark.parametrize("name", cases.ACCEPTED)
def test_oddities_that_load_are_not_refused(name):
    assert load_vocab(cases.ACCEPTED[name]).refusals == ()


def test_a_refused_file_is_still_read():
    vocab = load_vocab(spm("a", "a", eos_token_id=Field(GgufType.INT32, 1), token_type=[2]))
    assert (vocab.ids["eos"], vocab.index["a"], len(vocab.kinds)) == (1, 3, 261)
    assert vocab.refusals[0].ids == (3, 4)


def test_texts_are_copied_only_when_they_change():
    fields = spm("a")
    assert load_vocab(fields).texts is fields[TOKENS_KEY].value
    assert load_vocab(spm("", "a\0b")).texts[3:5] == ["[EMPTY_3]", "a"]


def test_an_id_out_of_range_falls_back_to_the_default():
    vocab = load_vocab(cases.ACCEPTED["id-out-of-range"])
    assert (vocab.ids["eos"], vocab.id_origins["eos"]) == (11, "default")
    assert origins(vocab.stops) == {11: "default"}


def test_each_stop_says_why():
    assert {i: stop.location.key for i, stop in load_vocab(cases.ACCEPTED["stops-by-key"]).stops.items()} == {
        i: f"tokenizer.ggml.{role}_token_id" for i, role in enumerate(("eos", "eot", "eom", "fim_pad"), 1)
    }
    assert origins(load_vocab(cases.ACCEPTED["stops-by-name"]).stops) == {
        11: "default",
        256: "name",
        257: "name",
        260: "name",
    }


def test_names_override_types():
    vocab = load_vocab(cases.ACCEPTED["harmony"])
    assert set(vocab.declared_kinds) == {Kind.NORMAL}
    assert list(vocab.kinds[256:]) == [Kind.USER_DEFINED, Kind.CONTROL, Kind.CONTROL, Kind.USER_DEFINED]
    assert set(vocab.stops) == {11, 257, 258}


def test_flags_say_what_encoding_does():
    wordpiece = load_vocab(cases.wordpiece(add_bos_token=False, add_eos_token=True, add_sep_token=False))
    assert (wordpiece.add_bos, wordpiece.add_eos, wordpiece.add_sep) == (True, False, True)
    roberta = load_vocab(bpe(pre="roberta-bpe", add_space_prefix=True))
    assert (roberta.add_space_prefix, roberta.add_sep) == (False, False)


def test_spelling_follows_the_pre_tokenizer():
    assert load_vocab(bpe()).spelling is Spelling.BYTE_LEVEL
    assert load_vocab(cases.raw_bpe(pre="mmbert")).spelling is Spelling.METASPACE


def test_a_file_without_a_tokenizer_is_not_refused():
    vocab = load_vocab(metadata("none", None, add_bos_token=1))
    assert (vocab.algorithm, vocab.texts, vocab.refusals) == ("none", [], ())


def test_the_converter_s_name_comes_before_its_aliases():
    alike = [name for name, family in PRE_TOKENIZERS.items() if family == PRE_TOKENIZERS["llama3"]]
    assert alike[:3] == ["llama-bpe", "llama3", "llama-v3"]


VALUES = {
    GgufType.STRING: st.sampled_from([*MODELS, *PRE_TOKENIZERS]) | st.text("a \0\n\\x▁\udcff", max_size=3),
    GgufType.BOOL: st.booleans(),
    GgufType.UINT8: st.integers(0, 8),
    GgufType.UINT32: st.integers(0, 300),
    GgufType.INT32: st.integers(-5, 8),
    GgufType.UINT64: st.integers(0, 2**64 - 1),
    GgufType.FLOAT32: st.floats(width=32),
    GgufType.FLOAT64: st.floats(),
}
FIELDS = st.one_of(
    *(st.builds(Field, st.just(kind), values) for kind, values in VALUES.items()),
    *(st.builds(Field, st.just(GgufType.ARRAY), st.lists(values), st.just(kind)) for kind, values in VALUES.items()),
    st.just(Field(GgufType.ARRAY, [Field(GgufType.ARRAY, [], GgufType.BOOL)], GgufType.ARRAY)),
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.sampled_from([{}, *(fields for fields, _, _ in cases.ENCODINGS.values())]),
    st.dictionaries(st.sampled_from(sorted(EXPECTED_TYPES)), FIELDS, max_size=3),
)
def test_any_metadata_loads_and_fails_only_with_our_errors(healthy, damage):
    vocab = load_vocab(healthy | damage)
    assert len(vocab.texts) == len(vocab.kinds) == len(vocab.declared_kinds)
    assert vocab.ids.keys() == ROLE_KEYS.keys()
    with contextlib.suppress(TokcheckError):
        encoder = ExactEncoder(vocab)
        assert isinstance(encoder.decode(encoder.encode("a A\né", add_special=True)), bytes)
