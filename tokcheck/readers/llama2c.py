"""llama2.c's two formats: its tokenizer, and versions 0 to 2 of its model file.

`tokenizer.bin` holds the longest token's length, and then a score, a length and the bytes of each token. A model file
starts with seven sizes, from which the place of every tensor follows.
"""

from __future__ import annotations

import math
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

MAGIC = b"24ka"
_NUMBERS = struct.Struct("<7i")
_HEADER_BYTES = 256
_MOST_LAYERS = 1024
_ATTENTION = ("attn_q", "attn_k", "attn_v", "attn_output")
_FEED_FORWARD = ("ffn_gate", "ffn_down", "ffn_up")
# The order of the tensors, under their GGUF names. One kind is stored for all layers before the next kind begins.
_LEGACY_ORDER = ("token_embd", "attn_norm", *_ATTENTION, "ffn_norm", *_FEED_FORWARD, "output_norm", "rope", "output")
_ORDER = ("attn_norm", "ffn_norm", "output_norm", "token_embd", *_ATTENTION, *_FEED_FORWARD, "output")


class StoredTokens(NamedTuple):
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
    return Artifact(blob.name, Format.LLAMA2C_TOKENIZER, StoredTokens(stored, literal), vocab, blob)


def _within_limits(entries: Iterator[tuple[float, bytes]], path: str) -> list[tuple[float, bytes]]:
    """Checks the limits while reading, because a file of zeros parses as millions of empty tokens."""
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


class TensorPlace(NamedTuple):
    name: str
    shape: tuple[int, ...]
    offset: int
    group_size: int  # 0 for float32; else int8 values, followed by a float32 scale for each group

    @property
    def end(self) -> int:
        count = math.prod(self.shape)
        return self.offset + (count + 4 * (count // self.group_size) if self.group_size else 4 * count)


class Llama2cModel(NamedTuple):
    version: int
    hidden: int
    feed_forward: int
    layers: int
    heads: int
    kv_heads: int
    vocab_size: int
    context: int
    tied: bool
    group_size: int = 0

    @property
    def is_sane(self) -> bool:
        sizes = (self.hidden, self.feed_forward, self.layers, self.heads, self.kv_heads, self.vocab_size, self.context)
        if min(sizes) < 1 or max(sizes) > 1 << 24 or self.layers > _MOST_LAYERS or self.group_size < 0:
            return False
        return not (self.hidden % self.heads or self.heads % self.kv_heads or self.hidden % (self.group_size or 1))

    def tensors(self) -> Iterator[TensorPlace]:
        offset = _HEADER_BYTES if self.version else _NUMBERS.size
        for kind in _ORDER if self.version else _LEGACY_ORDER:
            prefixes = [f"blk.{layer}." for layer in range(self.layers)] if kind.startswith(("attn", "ffn")) else [""]
            shape = self._shape(kind)
            for prefix in prefixes if kind != "output" or not self.tied else ():
                placed = TensorPlace(f"{prefix}{kind}.weight", shape, offset, self.group_size if len(shape) > 1 else 0)
                offset = placed.end
                yield placed

    def _shape(self, kind: str) -> tuple[int, ...]:
        head_size = self.hidden // self.heads
        if kind.endswith("norm"):
            return (self.hidden,)
        if kind == "rope":  # a cosine and a sine table, which today's runner skips
            return 2 * self.context, head_size // 2
        if kind == "ffn_down":
            return self.hidden, self.feed_forward
        rows = {
            **dict.fromkeys(("token_embd", "output"), self.vocab_size),
            **dict.fromkeys(("attn_k", "attn_v"), self.kv_heads * head_size),
            **dict.fromkeys(("ffn_gate", "ffn_up"), self.feed_forward),
        }
        return rows.get(kind, self.hidden), self.hidden


def is_llama2c_model(head: bytes) -> bool:
    return head.startswith(MAGIC) or (len(head) >= _NUMBERS.size and _legacy_layout(head).is_sane)


def read_llama2c_model(blob: Blob) -> Artifact:
    head = blob.read(0, _HEADER_BYTES)
    layout = _layout(head, blob) if head.startswith(MAGIC) else _legacy_layout(head.ljust(_NUMBERS.size, b"\0"))
    if not layout.is_sane:
        raise ReadError(blob.name, "damaged llama2.c model: the sizes in its header make no model")
    limits.refuse_above(limits.MAX_TOKENS, layout.vocab_size, "tokens", blob.name)
    expected = max(tensor.end for tensor in layout.tensors())
    if blob.size != expected:
        state = "truncated" if blob.size < expected else "damaged"
        raise ReadError(blob.name, f"{state} llama2.c model: {blob.size:,} bytes, and its header needs {expected:,}")
    return Artifact(blob.name, Format.LLAMA2C_MODEL, layout, source=blob)


def _legacy_layout(head: bytes) -> Llama2cModel:
    """Version 0 has no magic number. A negative vocabulary size means that the output matrix is not tied."""
    hidden, feed_forward, layers, heads, kv_heads, vocab_size, context = _NUMBERS.unpack_from(head)
    return Llama2cModel(0, hidden, feed_forward, layers, heads, kv_heads, abs(vocab_size), context, vocab_size > 0)


def _layout(head: bytes, blob: Blob) -> Llama2cModel:
    if len(head) < _HEADER_BYTES:
        raise ReadError(blob.name, "truncated llama2.c model: it ends inside its header")
    version, *numbers, tied, group_size = struct.unpack_from("<8i?i", head, len(MAGIC))
    if version not in (1, 2):
        raise ReadError(blob.name, f"llama2.c model version {version} is unknown; versions 0 to 2 can be read")
    return Llama2cModel(version, *numbers, tied, (group_size or -1) if version == 2 else 0)  # type: ignore[call-arg]
