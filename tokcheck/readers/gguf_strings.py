"""Two ways through a GGUF's long string arrays that take no step of Python for each string."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from operator import itemgetter, ne

_last, _without_last = itemgetter(-1), itemgetter(slice(-1))
_LENGTHS = [struct.pack("<Q", length) for length in range(1024)]


def short_strings(window: bytes, most: int) -> tuple[list[str], int]:
    """As many strings as can be had from the start of `window`, and how many bytes they take.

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


def as_stored(texts: Sequence[str]) -> bytes | None:
    """The bytes of an array that holds these texts. None if one is very long, or not valid Unicode."""
    parts = [b""] * (2 * len(texts))
    try:
        parts[1::2] = encoded = list(map(str.encode, texts))
        parts[::2] = map(_LENGTHS.__getitem__, map(len, encoded))
    except (UnicodeEncodeError, IndexError):
        return None
    return b"".join(parts)
