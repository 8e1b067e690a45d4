"""The GGUF reader's fast paths for string arrays, on the strings most likely to mislead it."""

import operator
import struct
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokcheck.model.blob import MemoryBlob
from tokcheck.model.errors import ReadError
from tokcheck.model.gguf import TOKENS_KEY
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Vocab
from tokcheck.readers import gguf_header
from tokcheck.readers.gguf_header import read_header

TRICKY = st.sampled_from([b"", b"\0", bytes(7), b"\x01" + bytes(7), b"a", b"\xc3", b"\xa9", b"x" * 127, b"y" * 128])


def string(raw):
    return struct.pack("<Q", len(raw)) + raw


STRINGS = st.lists(st.lists(TRICKY, max_size=3).map(b"".join) | st.just(b"plain"), max_size=60)


def file_of(texts):
    array = string(TOKENS_KEY.encode()) + struct.pack("<IIQ", 9, 8, len(texts)) + b"".join(map(string, texts))
    return b"GGUF" + struct.pack("<IQQ", 3, 0, 2) + array + string(b"z") + struct.pack("<I", 8) + string(b"end")


def assert_read_as_written(texts):
    header = read_header(MemoryBlob("m", file_of(texts)))
    assert [text.encode("utf-8", "surrogateescape") for text in header.value(TOKENS_KEY)] == texts
    assert header.value("z") == "end"


def expecting_tokens(texts):
    tokens = [text.decode("utf-8", "surrogateescape") for text in texts]
    return gguf_header.expecting(Vocab(tokens, bytes(len(tokens)), Spelling.PLAIN))


@given(STRINGS)
def test_any_strings_come_back_as_written(texts):
    assert_read_as_written(texts)


@given(STRINGS, STRINGS, STRINGS, STRINGS, st.integers(1, 5))
def test_what_is_expected_never_changes_what_is_read(start, held, expected, end, batch):
    with mock.patch.object(gguf_header, "_BATCH", batch), expecting_tokens(start + expected + end):
        assert_read_as_written(start + held + end)


@pytest.mark.parametrize("expected", [[b"a", b"bc"], [b"ab", b"c", b"z"], [b"ab"], [b"ab", b"c" * 2000]])
def test_nearly_the_expected_strings(expected):
    with expecting_tokens(expected):
        assert_read_as_written([b"ab", b"c"])


def test_expected_strings_are_shared_and_a_cut_among_them_is_still_named():
    vocab = Vocab([f"word {i}" for i in range(5000)], bytes(5000), Spelling.PLAIN)
    data = file_of([text.encode() for text in vocab.texts])
    with gguf_header.expecting(vocab):
        assert all(map(operator.is_, read_header(MemoryBlob("m", data)).value(TOKENS_KEY), vocab.texts))
        with pytest.raises(ReadError, match=f"truncated GGUF.* inside {TOKENS_KEY}"):
            read_header(MemoryBlob("m", data[:-1000]))
