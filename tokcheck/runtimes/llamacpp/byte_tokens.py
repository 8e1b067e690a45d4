"""Tokens that stand for raw bytes, and the ways in which they stop a vocabulary from loading."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tokcheck.model.gguf import TOKENS_KEY, TYPES_KEY
from tokcheck.model.vocab import Kind, ids_of_kind
from tokcheck.runtimes.llamacpp.characters import stored_bytes
from tokcheck.runtimes.llamacpp.keys import KeyReader

BYTE_NAMES = tuple(f"<0x{byte:02X}>" for byte in range(256))
_PLAMO_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_HEX_START = re.compile(rb"\s*[+-]?[0-9A-Fa-f]+")
_RWKV_ESCAPE = re.compile(rb"\\(x.{0,2}|.|\Z)", re.DOTALL)
_RWKV_LETTERS = {b"t": b"\t", b"n": b"\n", b"r": b"\r"}


def byte_value(text: str) -> int:
    """C's `strtol` on the two characters that follow `<0x`, whatever the rest of the token is."""
    digits = _HEX_START.match(stored_bytes(text)[3:5])
    return int(digits[0], 16) & 0xFF if digits else 0


def plamo_byte_value(text: str) -> int | None:
    match = _PLAMO_BYTE.fullmatch(text)
    return int(match[1], 16) if match else None


def plamo_byte_ids(texts: Sequence[str], kinds: bytes) -> dict[int, int]:
    """The id of each byte. Id 0 counts as unset."""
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
    """llama.cpp decodes every token, and encodes a newline, while it loads."""
    ids = ids_of_kind(kinds, Kind.BYTE)
    if algorithm == "wpm" and ids:
        keys.refuse("bad-value", TYPES_KEY, f"token {ids[0]} has the byte type, which WordPiece lacks", tuple(ids))
    elif algorithm in ("spm", "bpe", "ugm") and (short := [i for i in ids if len(stored_bytes(texts[i])) < 3]):
        message = f"token {short[0]} has the byte type but is not spelled <0xNN>"
        keys.refuse("bad-value", TYPES_KEY, message, tuple(short))
    elif algorithm == "plamo" and (missing := set(range(256)) - plamo_byte_ids(texts, declared).keys()):
        keys.refuse("missing-token", TOKENS_KEY, f"the byte token {BYTE_NAMES[min(missing)]} is missing")
    elif algorithm == "rwkv" and _hangs_on_newline(texts):
        keys.refuse("missing-token", TOKENS_KEY, "there is no newline token, so llama.cpp never finishes loading")


def _hangs_on_newline(texts: Sequence[str]) -> bool:
    pieces = {rwkv_bytes(text) for text in texts if text[0] in "\\\n"}
    return b"\n" not in pieces and any(piece.startswith(b"\n") for piece in pieces)
