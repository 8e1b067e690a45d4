import pytest

from tests.runtimes.llamacpp import cases
from tests.runtimes.llamacpp.vocabularies import bpe, metadata, spm
from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.llamacpp.encoding.encoder import ExactEncoder
from tokcheck.runtimes.llamacpp.vocab.loader import load_vocab
from tokcheck.runtimes.merging import WordCache


def encoder(fields):
    return ExactEncoder(load_vocab(fields))


@pytest.mark.parametrize("name", cases.ENCODINGS)
def test_encoding(name):
    fields, text, ids = cases.ENCODINGS[name]
    assert encoder(fields).encode(text, add_special=True) == ids


@pytest.mark.parametrize("name", cases.DECODINGS)
def test_decoding(name):
    fields, ids, special, expected = cases.DECODINGS[name]
    assert encoder(fields).decode(ids, special=special) == expected


@pytest.mark.parametrize("name", cases.ABORTS)
def test_an_abort_is_an_error(name):
    fields, text = cases.ABORTS[name]
    loaded = encoder(fields)
    with pytest.raises(EncodeError):
        loaded.encode(text)


def test_only_user_defined_tokens_match_without_parse_special():
    loaded = encoder(bpe("<c", "<u", kinds={"<c": Kind.CONTROL, "<u": Kind.USER_DEFINED}))
    assert loaded.encode("<c<u", parse_special=False) == [60, 99, 257]
    assert loaded.encode("<c<u") == [256, 257]


def test_relabelling_leaves_the_original_alone():
    original = encoder(bpe("abc", "<|user|>", pre="smaug-bpe"))
    assert original.encode("abc", add_special=True) == [97, 98, 99]
    assert original.with_pre("llama-bpe").encode("abc", add_special=True) == [11, 256]
    assert original.with_pre("flint").encode("<|user|>") == [257]
    assert original.encode("abc<|user|>") == [*b"abc<|user|>"]


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: encoder(bpe(pre="qwen99")), "qwen99"),
        (lambda: encoder(bpe()).with_pre("qwen99"), "qwen99"),
        (lambda: encoder(metadata("none", None)), "no tokenizer"),
        (lambda: encoder(bpe()).decode([-1]), "no token -1"),
        (lambda: encoder(bpe()).encode("\ud800"), "surrogate"),
        (lambda: encoder(cases.wordpiece(unknown_token_id=None)).encode("x"), "id -1"),
        (lambda: encoder(metadata("rwkv", ["\\n", "ab"])).encode("ac"), "for ever"),
        (lambda: encoder(metadata("rwkv", ["a", "\\n\\n"])), "never finishes"),
    ],
)
def test_errors_name_their_cause(action, cause):
    with pytest.raises(EncodeError, match=cause):
        action()


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        (metadata("test", ["a"]), "a"),
        (spm(scores=[float("nan")] * 259), "a"),
        (bpe("<PRE>", "<|prefix|>"), "<PRE>"),
        (cases.unigram(**{"normalizer.nfc": True}), "\U000105d2\u0307"),
    ],
)
def test_nothing_is_approximated(fields, text):
    with pytest.raises(UnsupportedError):
        encoder(fields).encode(text)


def test_the_word_cache_is_bounded():
    cache = WordCache(lambda word: [len(word)])
    assert cache.encode(["x" * 1000]) == [1000]
    assert not cache
    assert len(cache.encode(map(str, range(100_000)))) == 100_000
    assert len(cache) < 70_000
