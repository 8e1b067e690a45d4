"""Parses a GGUF header. `gguf.GGUFReader` builds a numpy view for every string, which can take half a minute."""

from __future__ import annotations

import itertools
import struct
from operator import itemgetter, ne
from typing import Any

from tokcheck.model import limits
from tokcheck.model.blob import Blob
from tokcheck.model.display import shorten
from tokcheck.model.errors import ReadError
from tokcheck.model.gguf import MERGES_KEY, STRUCT_CODES, TOKENS_KEY, Field, GgufType, Header, TensorInfo
from tokcheck.model.memo import memoized
from tokcheck.model.run import Run

MAGIC = b"GGUF"
_CHUNK_BYTES = 2 * limits.MIB
_MAX_ARRAY_DEPTH = 16
_MAX_KEYS = 1 << 16
_MAX_TENSORS = 1 << 18
# These limits are for the whole header, since many arrays could each stay under a limit of their own.
_MAX_TOTALS = {
    "numbers in arrays": 3 * limits.MAX_TOKENS,
    "strings in arrays": limits.MAX_TOKENS + limits.MAX_MERGES,
    "empty strings": limits.MAX_EMPTY_TOKENS,
    "arrays in arrays": 1 << 16,
    "bytes of text values": 128 * limits.MIB,
}
_MAX_DIMENSIONS = 8
_LONGEST_SHOWN_KEY = 100
_FAST_WINDOW = 1 << 16
_SLOW_STRETCH = 16
_LONGEST_STRETCH = 4096
_unpack_length = struct.Struct("<Q").unpack_from


_last, _without_last = itemgetter(-1), itemgetter(slice(-1))

# By key, the last array that was read: its bytes and its parsed value.
_RecentArrays = dict[str, tuple[bytearray, Field]]


def read_header(blob: Blob, run: Run | None = None) -> Header:
    return _Parser(blob, _recent_arrays(run) if run else {}).header()


@memoized
def _recent_arrays(run: Run) -> _RecentArrays:
    """The quants of a release hold the same tokens and merges, so a run parses those only once."""
    return {}


class _Parser:
    def __init__(self, blob: Blob, recent: _RecentArrays) -> None:
        self._blob, self._recent = blob, recent
        self._buffer = bytearray()
        self._position = 0
        self._place = "the header"
        self._totals = dict.fromkeys(_MAX_TOTALS, 0)

    def header(self) -> Header:
        if self._take(4) != MAGIC:
            raise self._error("not a GGUF file")
        version = self._version()
        tensor_count, key_count = self._numbers("Q", 2)
        limits.refuse_above(_MAX_KEYS, key_count, "metadata keys", self._blob.name)
        limits.refuse_above(_MAX_TENSORS, tensor_count, "tensors", self._blob.name)
        metadata: dict[str, Field] = {}
        repeated = []
        for _ in range(key_count):
            key, value = self._entry()
            if metadata.setdefault(key, value) is not value:
                repeated.append(key)
        metadata_end = self._position
        self._place = "the tensor list"
        tensors = tuple(self._tensor() for _ in range(tensor_count))
        return Header(version, metadata, tensors, tuple(repeated), metadata_end, self._position)

    def _version(self) -> int:
        version: int = self._numbers("I", 1)[0]
        if version and not version & 0xFFFF:
            raise self._error("a big-endian GGUF, which only a big-endian llama.cpp loads")
        if version == 1:
            raise self._error("a version 1 GGUF, which llama.cpp no longer loads; convert the model again")
        if version not in (2, 3):
            raise self._error(f"GGUF version {version} is unknown; versions 2 and 3 can be read")
        return version

    def _entry(self) -> tuple[str, Field]:
        start = self._position
        self._place = "a metadata key"
        key = self._string()
        self._place = shorten(key, _LONGEST_SHOWN_KEY)
        value = self._shared_value(key)
        return key, Field(value.type, value.value, value.item_type, (start, self._position), value.memo)

    def _shared_value(self, key: str) -> Field:
        start = self._position
        if key in self._recent:
            raw, value = self._recent[key]
            if self._skip_if_next(raw):
                return value
        value = self._value(self._type(), 0)
        if value.type is GgufType.ARRAY:
            self._recent[key] = self._buffer[start : self._position], value
        return value

    def _value(self, value_type: GgufType, depth: int) -> Field:
        if value_type is GgufType.STRING:
            (length,) = self._numbers("Q", 1)
            self._count(length, "bytes of text values")
            return Field(value_type, self._take(length).decode("utf-8", "surrogateescape"))
        if value_type is not GgufType.ARRAY:
            return Field(value_type, self._numbers(STRUCT_CODES[value_type], 1)[0])
        limits.refuse_above(_MAX_ARRAY_DEPTH, depth, "nested arrays", self._blob.name)
        item_type, count = self._type(), self._numbers("Q", 1)[0]
        if self._place == TOKENS_KEY:
            limits.refuse_above(limits.MAX_TOKENS, count, "tokens", self._blob.name)
        what = "merges" if self._place == MERGES_KEY else f"items in {self._place}"
        limits.refuse_above(limits.MAX_MERGES, count, what, self._blob.name)
        if item_type is GgufType.STRING:
            self._count(count, "strings in arrays")
            return Field(value_type, self._strings(count), item_type)
        if item_type is GgufType.ARRAY:
            self._count(count, "arrays in arrays")
            return Field(value_type, [self._value(item_type, depth + 1) for _ in range(count)], item_type)
        self._count(count, "numbers in arrays")
        return Field(value_type, list(self._numbers(STRUCT_CODES[item_type], count)), item_type)

    def _skip_if_next(self, raw: bytearray) -> bool:
        start = self._position
        # The first 16 bytes are compared on their own, which usually avoids a long read when the arrays differ.
        if start + len(raw) <= self._blob.size and all(self._take(len(part)) == part for part in (raw[:16], raw[16:])):
            return True
        self._position = start
        return False

    def _strings(self, count: int) -> list[str]:
        """Reads short strings in bulk. Where that stops, a stretch of strings is read one by one."""
        texts: list[str] = []
        stretch = _SLOW_STRETCH
        while len(texts) < count:
            texts += (short := self._short_strings(count - len(texts)))
            # A bulk read scans a whole window even if it yields little, so after a poor one the stretch doubles.
            stretch = _SLOW_STRETCH if len(short) > 16 * _SLOW_STRETCH else min(2 * stretch, _LONGEST_STRETCH)
            texts += (others := self._any_strings(min(count - len(texts), stretch)))
            self._count(others.count(""), "empty strings")
        return texts

    def _short_strings(self, most: int) -> list[str]:
        window = bytes(self._buffer[self._position : self._position + min(_FAST_WINDOW, 300 * most)])
        texts, size = _split_short_strings(window, most)
        self._position += size
        return texts

    def _any_strings(self, count: int) -> list[str]:
        texts: list[str] = []
        append, buffer, position, longest = texts.append, self._buffer, self._position, limits.MAX_TEXT_BYTES
        available = len(buffer)
        for _ in range(count):
            start = position + 8
            if start <= available:
                (length,) = _unpack_length(buffer, position)
                if length <= longest and start + length <= available:
                    position = start + length
                    append(buffer[start:position].decode("utf-8", "surrogateescape"))
                    continue
            self._position = position
            append(self._string())
            position, available = self._position, len(buffer)
        self._position = position
        return texts

    def _tensor(self) -> TensorInfo:
        name = self._string()
        (dimension_count,) = self._numbers("I", 1)
        limits.refuse_above(_MAX_DIMENSIONS, dimension_count, "tensor dimensions", self._blob.name)
        dims = self._numbers("Q", dimension_count)
        return TensorInfo(name, dims, self._numbers("I", 1)[0], self._numbers("Q", 1)[0])

    def _type(self) -> GgufType:
        (code,) = self._numbers("I", 1)
        if code > max(GgufType):
            raise self._error(f"damaged GGUF: {self._place} has the unknown value type {code}")
        return GgufType(code)

    def _string(self) -> str:
        (length,) = self._numbers("Q", 1)
        limits.refuse_above(limits.MAX_TEXT_BYTES, length, f"bytes in one string of {self._place}", self._blob.name)
        return self._take(length).decode("utf-8", "surrogateescape")

    def _numbers(self, code: str, count: int) -> tuple[Any, ...]:
        layout = f"<{count}{code}"
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def _take(self, length: int) -> bytearray:
        end = self._position + length
        if end > len(self._buffer):
            limits.refuse_above(limits.MAX_DOCUMENT_BYTES, end, "bytes of GGUF header", self._blob.name)
            if end <= self._blob.size:
                self._buffer += self._blob.read(len(self._buffer), max(end - len(self._buffer), _CHUNK_BYTES))
            if end > len(self._buffer):
                raise self._error(f"truncated GGUF: it ends after {self._blob.size:,} bytes, inside {self._place}")
        taken = self._buffer[self._position : end]
        self._position = end
        return taken

    def _count(self, amount: int, what: str) -> None:
        self._totals[what] += amount
        limits.refuse_above(_MAX_TOTALS[what], self._totals[what], what, self._blob.name)

    def _error(self, cause: str) -> ReadError:
        return ReadError(self._blob.name, cause)


def _split_short_strings(window: bytes, most: int) -> tuple[list[str], int]:
    """The strings at the start of `window` and their size in bytes, found without a loop in Python.

    A length under 256 is one byte and seven zeros, so splitting at those leaves each text with the next length.
    """
    parts = window.split(bytes(7), most + 1)[:-1]
    if len(parts) < 2 or len(parts[0]) != 1 or not parts[1]:
        return [], 0
    if b"" in parts:
        del parts[parts.index(b"") :]
    texts = list(map(_without_last, parts[1:]))
    stated, found = list(map(_last, parts[:-1])), list(map(len, texts))
    if stated != found:
        del texts[next(itertools.compress(itertools.count(), map(ne, stated, found))) :]
    joined = b"\0".join(texts)
    decoded = joined.decode("utf-8", "surrogateescape").split("\0")
    if len(decoded) != len(texts):  # a text holds a zero, or there is none
        decoded = [text.decode("utf-8", "surrogateescape") for text in texts]
    return decoded, len(joined) + 7 * len(texts) + 1 if texts else 0
