"""Characters as llama.cpp sees them, whichever Unicode version Python has."""

from __future__ import annotations

import re
import unicodedata
from functools import cache

from tokcheck.knowledge import unicode_table
from tokcheck.model.errors import UnsupportedError

METASPACE = "▁"
ASCII_WHITESPACE = " \t\n\v\f\r"
WIDE_WHITESPACE = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
WHITESPACE = ASCII_WHITESPACE + WIDE_WHITESPACE
# The length of a UTF-8 sequence, by the high four bits of its first byte.
SEQUENCE_LENGTHS = (1,) * 12 + (2, 2, 3, 4)
# llama.cpp's idea of valid UTF-8, which admits surrogates.
VALID_SEQUENCE = re.compile(
    rb"[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|[\xe1-\xef][\x80-\xbf])[\x80-\xbf]"
    rb"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2}"
)
REPLACEMENT = "\ufffd".encode()


def stored_bytes(text: str) -> bytes:
    """The bytes that a string has in the file. In the string, invalid UTF-8 is held as surrogate escapes."""
    return text.encode("utf-8", "surrogateescape")


def stored_text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def to_code_points(raw: bytes) -> str:
    """Decode UTF-8, with one U+FFFD for each invalid byte."""
    try:
        return raw.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        sequences = re.findall(b"(%s)|." % VALID_SEQUENCE.pattern, raw)
        return b"".join(valid or REPLACEMENT for valid in sequences).decode("utf-8", "surrogatepass")


def from_code_points(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def class_runs() -> list[tuple[str, int]]:
    """The classes of all code points in order, as pairs of a class and the number of code points that have it."""
    return [(run[0], int(run[1:])) for run in unicode_table.CLASS_RUNS.split()]


@cache
def classes() -> str:
    """For each code point the first letter of its general category, or U if it is unassigned."""
    return "".join(letter * length for letter, length in class_runs())


@cache
def _lowercase_table() -> dict[int, int]:
    pairs = (pair.split(":") for pair in unicode_table.LOWERCASE.split())
    return {int(upper, 16): int(lower, 16) for upper, lower in pairs}


def lowercase(text: str) -> str:
    return text.translate(_lowercase_table())


def base_character(char: str) -> str:
    """llama.cpp's NFD keeps only the first character, so a Hangul syllable loses its vowel."""
    return char if classes()[ord(char)] == "U" else unicodedata.normalize("NFD", char)[0]


def nfc(text: str) -> str:
    """Uses Python's NFC. Unicode's stability policy makes that equal to llama.cpp's on characters that both know."""
    for char in set(text):
        letter = classes()[ord(char)]
        if letter == "U" or (letter == "M" and unicodedata.category(char) == "Cn"):
            raise UnsupportedError(f"llama.cpp's NFC of U+{ord(char):04X} needs newer Unicode data")
    return unicodedata.normalize("NFC", text)
