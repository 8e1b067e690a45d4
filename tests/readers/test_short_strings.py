"""The GGUF reader's fast path for string arrays, on the strings most likely to mislead it."""

import struct

from hypothesis import given
from hypothesis import strategies as st

from tokcheck.model.blob import MemoryBlob
from tokcheck.readers.gguf_header import read_header

TRICKY = st.sampled_from([b"", b"\0", bytes(7), b"\x01" + bytes(7), b"a", b"\xc3", b"\xa9", b"x" * 127, b"y" * 128])


def string(raw):
    return struct.pack("<Q", len(raw)) + raw


@given(st.lists(st.lists(TRICKY, max_size=3).map(b"".join) | st.just(b"plain"), max_size=60))
def test_any_strings_come_back_as_written(texts):
    array = string(b"k") + struct.pack("<IIQ", 9, 8, len(texts)) + b"".join(map(string, texts))
    data = b"GGUF" + struct.pack("<IQQ", 3, 0, 2) + array + string(b"z") + struct.pack("<I", 8) + string(b"end")
    header = read_header(MemoryBlob("m", data))
    assert [text.encode("utf-8", "surrogateescape") for text in header.value("k")] == texts
    assert header.value("z") == "end"
