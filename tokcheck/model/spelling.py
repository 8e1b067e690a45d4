"""The ways in which formats write the bytes of an ordinary token."""

from __future__ import annotations

import codecs
import re
from enum import Enum


class Spelling(Enum):
    BYTE_LEVEL = "byte-level"  # one printable character a byte: `ĠHello`
    METASPACE = "metaspace"  # `▁Hello`
    WORDPIECE = "wordpiece"  # `hello` starts a word and `##ing` continues it
    PLAIN = "plain"  # the text itself


def _byte_alphabet() -> str:
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    spare = iter(range(0x100, 0x200))
    return "".join(chr(byte if byte in printable else next(spare)) for byte in range(256))


BYTE_ALPHABET = _byte_alphabet()
# SentencePiece's names for the tokens of single bytes.
BYTE_NAMES = tuple(f"<0x{byte:02X}>" for byte in range(256))
# `codecs` builds its fast lookup table only if the alphabet starts with NUL.
_FROM_ALPHABET = codecs.charmap_build("\0" + BYTE_ALPHABET[1:])
# A literal space never matches where `▁` is expected, so the two must stay distinct.
_SWAP_SPACES = str.maketrans("▁ ", " ▁")
_BRACKETED = re.compile(r"▁?(\[\w+\])")
# Marks a token that its own format can never produce.
UNREACHABLE = "\ufffe"


def to_byte_level(raw: bytes) -> str:
    return codecs.charmap_decode(raw, "strict", BYTE_ALPHABET)[0]


def from_byte_level(text: str) -> bytes | None:
    if "\0" in text:
        return None
    try:
        return codecs.charmap_encode(text.replace(BYTE_ALPHABET[0], "\0"), "strict", _FROM_ALPHABET)[0]
    except UnicodeEncodeError:
        return None


def meaning_of(text: str, spelling: Spelling) -> str:
    if spelling is Spelling.BYTE_LEVEL:
        raw = from_byte_level(text)
        return UNREACHABLE + text if raw is None else raw.decode("utf-8", "surrogateescape")
    if spelling is Spelling.METASPACE:
        return text.translate(_SWAP_SPACES)
    if spelling is Spelling.WORDPIECE:
        return text[2:] if text.startswith("##") else " " + text
    return text


def spell(meaning: str, spelling: Spelling) -> str:
    """The inverse of `meaning_of`."""
    if meaning.startswith(UNREACHABLE):
        return meaning[1:]
    if spelling is Spelling.BYTE_LEVEL:
        return to_byte_level(meaning.encode("utf-8", "surrogateescape"))
    if spelling is Spelling.METASPACE:
        return meaning.translate(_SWAP_SPACES)
    if spelling is Spelling.WORDPIECE:
        return meaning[1:] if meaning.startswith(" ") else "##" + meaning
    return meaning


def same_bracketed_name(left: str, right: str) -> bool:
    """Whether two tokens such as BERT's `[unused0]` differ at most in a leading `▁`.

    Converters disagree on adding it, and no text encodes to such a token either way.
    """
    one, other = _BRACKETED.fullmatch(left), _BRACKETED.fullmatch(right)
    return one is not None and other is not None and one[1] == other[1]


def before_nul(text: str) -> str:
    """llama.cpp reads every GGUF string as a C string."""
    return text.partition("\0")[0]
