"""Loads the tokens with their types and scores, and checks the tokens that stand for raw bytes."""

from __future__ import annotations

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokcheck.model.gguf import SCORES_KEY, TOKENS_KEY, TYPES_KEY, GgufType, Metadata
from tokcheck.model.spelling import BYTE_NAMES, before_nul
from tokcheck.model.vocab import Kind, ids_of_kind
from tokcheck.runtimes.llamacpp.vocab.characters import stored_bytes
from tokcheck.runtimes.llamacpp.vocab.keys import KeyReader
from tokcheck.runtimes.runtime import Refusal

# A table for `bytes.translate`, which turns every type that llama.cpp does not know into UNDEFINED.
_KNOWN_KINDS = bytes(Kind).ljust(256, bytes([Kind.UNDEFINED]))

_PLAMO_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_HEX_START = re.compile(rb"\s*[+-]?[0-9A-Fa-f]+")
_RWKV_ESCAPE = re.compile(rb"\\(x.{0,2}|.|\Z)", re.DOTALL)
_RWKV_LETTERS = {b"t": b"\t", b"n": b"\n", b"r": b"\r"}


@dataclass(frozen=True)
class TokenTable:
    """The part of a vocabulary that is slow to load. Edited copies of a file share it while it stays the same."""

    texts: Sequence[str]
    index: dict[str, int]
    kinds: bytes
    scores: Sequence[float] | None
    refusals: tuple[Refusal, ...] = ()


def read_table(metadata: Metadata) -> TokenTable:
    keys = KeyReader(metadata)
    keys.require(TOKENS_KEY)
    texts = _as_loaded(keys.strings(TOKENS_KEY) or [])
    index = dict(zip(reversed(texts), range(len(texts) - 1, -1, -1), strict=True))
    if len(index) < len(texts):
        _refuse_duplicates(keys, texts, index)
    return TokenTable(texts, index, _kinds(keys, len(texts)), _scores(keys, len(texts)), tuple(keys.refusals))


def _as_loaded(texts: list[str]) -> list[str]:
    """llama.cpp cuts a token off at its first NUL, and makes up a text for an empty one."""
    if all(texts) and "\0" not in "".join(texts):
        return texts
    return [before_nul(text) or f"[EMPTY_{token_id}]" for token_id, text in enumerate(texts)]


def _refuse_duplicates(keys: KeyReader, texts: list[str], index: dict[str, int]) -> None:
    """The refusal lists the id of every token involved, the first of each text too."""
    repeats = [token_id for token_id, text in enumerate(texts) if index[text] != token_id]
    text = texts[repeats[0]]
    message = f"the ids {index[text]} and {repeats[0]} are both {text[:60]!r}"
    if len(repeats) > 1:
        message += f", and {len(repeats) - 1:,} more repeat an earlier token"
    involved = {*repeats, *(index[texts[token_id]] for token_id in repeats)}
    keys.refuse("duplicate-token", TOKENS_KEY, message, tuple(sorted(involved)))


def _column(keys: KeyReader, key: str, count: int, filler: float) -> list[Any] | None:
    """An array with one value for each token, cut or padded to that length."""
    values = keys.numbers(key)
    if values is None or len(values) == count:
        return values
    if len(values) < count:
        keys.refuse("short-array", key, f"{key} has {len(values):,} items for {count:,} tokens")
    return values[:count] + [filler] * (count - len(values))


def _kinds(keys: KeyReader, count: int) -> bytes:
    values = _column(keys, TYPES_KEY, count, Kind.NORMAL)
    if values is None:
        return bytes([Kind.NORMAL]) * count
    try:
        return bytes(values).translate(_KNOWN_KINDS)
    except (TypeError, ValueError):
        return bytes(int(value) if 0 <= value <= Kind.BYTE else Kind.UNDEFINED for value in values)


def _scores(keys: KeyReader, count: int) -> Sequence[float] | None:
    values = _column(keys, SCORES_KEY, count, 0.0)
    if values is None or keys.metadata[SCORES_KEY].item_type == GgufType.FLOAT32:
        return values
    return array("f", values).tolist()


def byte_value(text: str) -> int:
    """C's `strtol` on the two characters that follow `<0x`, whatever the rest of the token is."""
    digits = _HEX_START.match(stored_bytes(text)[3:5])
    return int(digits[0], 16) & 0xFF if digits else 0


def plamo_byte_value(text: str) -> int | None:
    match = _PLAMO_BYTE.fullmatch(text)
    return int(match[1], 16) if match else None


def plamo_byte_ids(texts: Sequence[str], kinds: bytes) -> dict[int, int]:
    """The token id of each byte value. llama.cpp takes the id 0 to mean that the byte has no token."""
    values = ((plamo_byte_value(texts[token_id]), token_id) for token_id in ids_of_kind(kinds, Kind.BYTE))
    return {value: token_id for value, token_id in values if value is not None and token_id}


def rwkv_bytes(text: str) -> bytes:
    """RWKV tokens are stored as the inside of a Python bytes literal."""
    return _RWKV_ESCAPE.sub(_unescape, stored_bytes(text))


def _unescape(match: re.Match[bytes]) -> bytes:
    escape = match[1]
    if not escape.startswith(b"x"):
        return _RWKV_LETTERS.get(escape, escape)
    if len(escape) < 3:
        return b""
    high, low = (digit - ord("a") + 10 if ord("a") <= digit < 0x80 else digit - ord("0") for digit in escape[1:])
    return bytes([(high * 16 + low) & 0xFF])


def check_byte_tokens(keys: KeyReader, algorithm: str, texts: Sequence[str], declared: bytes, kinds: bytes) -> None:
    """While it loads, llama.cpp decodes every token and encodes a newline. Bad byte tokens make that fail."""
    ids = ids_of_kind(kinds, Kind.BYTE)
    if algorithm == "wpm" and ids:
        keys.refuse("bad-value", TYPES_KEY, f"id {ids[0]} has the byte type, which WordPiece lacks", tuple(ids))
    elif algorithm in ("spm", "bpe", "ugm") and (short := [i for i in ids if len(stored_bytes(texts[i])) < 3]):
        message = f"id {short[0]} has the byte type but is not spelled <0xNN>"
        keys.refuse("bad-value", TYPES_KEY, message, tuple(short))
    elif algorithm == "plamo" and (missing := set(range(256)) - plamo_byte_ids(texts, declared).keys()):
        keys.refuse("missing-token", TOKENS_KEY, f"the byte token {BYTE_NAMES[min(missing)]} is missing")
    elif algorithm == "rwkv" and _hangs_on_newline(texts):
        keys.refuse("missing-token", TOKENS_KEY, "there is no newline token, so llama.cpp never finishes loading")


def _hangs_on_newline(texts: Sequence[str]) -> bool:
    pieces = {rwkv_bytes(text) for text in texts if text[0] in "\\\n"}
    return b"\n" not in pieces and any(piece.startswith(b"\n") for piece in pieces)
