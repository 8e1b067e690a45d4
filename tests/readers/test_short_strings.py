"""The GGUF reader's fast path for string arrays, on the strings most likely to mislead it."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokcheck.model.blob import MemoryBlob
from tokcheck.model.errors import ReadError
from tokcheck.model.gguf import TOKENS_KEY
from tokcheck.model.run import Run
from tokcheck.readers.gguf_header import read_header

TRICKY = st.sampled_from([b"", b"\0", bytes(7), b"\x01" + bytes(7), b"a", b"\xc3", b"\xa9", b"x" * 127, b"y" * 128])


def string(raw):
    return struct.pack("<Q", len(raw)) + raw


STRINGS = st.lists(st.lists(TRICKY, max_size=3).map(b"".join) | st.just(b"plain"), max_size=60)


def file_of(texts):
    array = string(TOKENS_KEY.encode()) + struct.pack("<IIQ", 9, 8, len(texts)) + b"".join(map(string, texts))
    return b"GGUF" + struct.pack("<IQQ", 3, 0, 2) + array + string(b"z") + struct.pack("<I", 8) + string(b"end")


def assert_read_as_written(texts, run=None):
    header = read_header(MemoryBlob("m", file_of(texts)), run)
    assert [text.encode("utf-8", "surrogateescape") for text in header.value(TOKENS_KEY)] == texts
    assert header.value("z") == "end"


@given(STRINGS)
def test_any_strings_come_back_as_written(texts):
    assert_read_as_written(texts)


@given(STRINGS, STRINGS, STRINGS)
def test_the_file_before_never_changes_what_is_read(start, before, after):
    run = Run()
    assert_read_as_written(start + before, run)
    assert_read_as_written(start + after, run)


def test_a_run_parses_the_same_array_once_and_still_names_a_cut_in_it():
    data, run = file_of([b"word %d" % i for i in range(5000)]), Run()
    first = read_header(MemoryBlob("a", data), run).value(TOKENS_KEY)
    assert read_header(MemoryBlob("b", data), run).value(TOKENS_KEY) is first
    assert read_header(MemoryBlob("b", data), Run()).value(TOKENS_KEY) is not first
    with pytest.raises(ReadError, match=f"truncated GGUF.* inside {TOKENS_KEY}"):
        read_header(MemoryBlob("c", data[:-1000]), run)
