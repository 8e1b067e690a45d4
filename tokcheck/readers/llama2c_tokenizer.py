"""llama2.c's `tokenizer.bin`: the longest token's length, then a score, a length and the bytes of each token."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from tokcheck.knowledge.llama2c import BOS, EOS, FIRST_BYTE
from tokcheck.model import limits
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError
from tokcheck.model.spelling import Spelling, spell
from tokcheck.model.vocab import BYTE_TOKEN, Kind, Vocab
from tokcheck.readers.text import read_all

_ENTRY = struct.Struct("<fI")
_ENTRIES_TO_RECOGNISE = 3


class Table(NamedTuple):
    stored: list[bytes]
    # Before August 2023 a byte token was stored as the character of that number.
    has_literal_bytes: bool


def is_llama2c_tokenizer(head: bytes) -> bool:
    """There is no magic number, but nothing else starts with so many small lengths."""
    longest = int.from_bytes(head[:4], "little")
    tokens = [token for _, token in islice(_entries(head), _ENTRIES_TO_RECOGNISE)]
    is_text = all(0 < len(token) <= longest and b"\0" not in token for token in tokens)
    return longest < 1 << 16 and len(tokens) == _ENTRIES_TO_RECOGNISE and is_text


def read_llama2c_tokenizer(blob: Blob) -> Artifact:
    data = read_all(blob, limits.MAX_TABLE_BYTES)
    entries = _within_limits(_entries(data), blob.name)
    stored = [token for _, token in entries]
    limits.refuse_above(limits.MAX_TEXT_BYTES, max(map(len, stored), default=0), "bytes in one token", blob.name)
    if 4 + _ENTRY.size * len(stored) + sum(map(len, stored)) != len(data):
        raise ReadError(blob.name, f"truncated llama2.c tokenizer: it breaks off after {len(stored):,} tokens")
    literal = stored[FIRST_BYTE : FIRST_BYTE + 256] == [chr(byte).encode() for byte in range(256)]
    texts = [spell(token.decode("utf-8", "surrogateescape"), Spelling.METASPACE) for token in stored]
    if literal:
        texts[FIRST_BYTE : FIRST_BYTE + 256] = [f"<0x{byte:02X}>" for byte in range(256)]
    kinds = bytearray(Kind.BYTE if BYTE_TOKEN.fullmatch(text) else Kind.NORMAL for text in texts)
    kinds[:FIRST_BYTE] = [Kind.UNKNOWN, Kind.CONTROL, Kind.CONTROL][: len(texts)]
    texts[BOS : EOS + 1] = [text.strip("\n") for text in texts[BOS : EOS + 1]]
    vocab = Vocab(texts, bytes(kinds), Spelling.METASPACE, [score for score, _ in entries])
    return Artifact(blob.name, Format.LLAMA2C_TOKENIZER, Table(stored, literal), vocab, blob)


def _within_limits(entries: Iterator[tuple[float, bytes]], path: str) -> list[tuple[float, bytes]]:
    """Checked along the way, because every eight zero bytes make an entry."""
    taken: list[tuple[float, bytes]] = []
    present = 0
    while batch := list(islice(entries, 1 << 16)):
        taken += batch
        present += sum(1 for _, token in batch if token)
        limits.refuse_gaps(len(taken), present, path)
    return taken


def _entries(data: bytes) -> Iterator[tuple[float, bytes]]:
    position = 4
    while position + _ENTRY.size <= len(data):
        score, length = _ENTRY.unpack_from(data, position)
        position += _ENTRY.size + length
        if position <= len(data):
            yield score, data[position - length : position]
