"""Turns text from a model file into text that is safe to print."""

from __future__ import annotations

import os
import re
import shlex
import unicodedata
from collections.abc import Iterable, Sized

_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
_PLAIN_ON_WINDOWS = re.compile(r"[\w.:/\\-][\w.:/\\@+-]*")
SAMPLE_COUNT = 4


def escape(text: str) -> str:
    """Spells out control, invisible and bidirectional characters, and bytes that are not UTF-8."""
    return text if text.isprintable() else "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if character.isprintable():
        return character
    code = ord(character)
    if 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code - 0xDC00:02x}"
    if code < 0x80:
        return _NAMED.get(character, f"\\x{code:02x}")
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def shorten(text: str, longest: int = 60) -> str:
    return text if len(text) <= longest else text[: longest - 3] + "..."


def quote(text: str, longest: int = 60) -> str:
    return f"`{escape(shorten(text, longest))}`"


def quote_exactly(text: str, longest: int = 60) -> str:
    """Like `quote`, but adds the code points of a short text that could be mistaken for another."""
    looks_plain = unicodedata.is_normalized("NFKC", text) and not any(map(unicodedata.combining, text))
    points = " ".join(f"U+{ord(character):04X}" for character in text[:8])
    return quote(text, longest) if looks_plain or len(text) > 8 else f"{quote(text)} ({points})"


def shell_word(text: str) -> str:
    """One word of a command that the user can paste. Git Bash and the like set SHELL, and Windows' own do not."""
    if os.name != "nt" or "SHELL" in os.environ:
        return shlex.quote(text)
    return text if _PLAIN_ON_WINDOWS.fullmatch(text) else '"' + text.rstrip("\\").replace('"', '""') + '"'


def shell_path(path: object) -> str:
    text = str(path)
    return shell_word(f"./{text}" if text.startswith("-") else text)


def count(things: int | Sized, noun: str) -> str:
    number = things if isinstance(things, int) else len(things)
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[str], most: int = SAMPLE_COUNT) -> str:
    texts = list(items)
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest if texts else "none"
