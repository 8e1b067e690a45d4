"""Rewrites llama.cpp's split patterns so that the regex engines of `tokenizers` and tiktoken match as it does."""

from __future__ import annotations

import re

from tokcheck.runtimes.llamacpp.encoding.splitter import HAN_RANGES
from tokcheck.runtimes.llamacpp.vocab.characters import WIDE_WHITESPACE

_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8})|p\{\w+\}|.)")
_SET = re.compile(r"\[(?:\\.|[^\]\\])*\]")
_HAN = "[" + "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in HAN_RANGES) + "]"
# llama.cpp takes each kind of letter for any letter, and knows only ASCII digits.
_MEANINGS = {r"\d": "[0-9]", r"\Z": r"\z", r"\p{Han}": _HAN} | {rf"\p{{L{kind}}}": r"\p{L}" for kind in "ultmo"}


def from_llamacpp(pattern: str) -> str:
    if r"\p{" not in pattern:
        pattern = _SET.sub(_without_spaces, pattern)
    return _ESCAPE.sub(_respelled, pattern)


def _without_spaces(found: re.Match[str]) -> str:
    """llama.cpp turns wide spaces into an ASCII one before matching, so no range of code points holds them."""
    is_affected = not found[0].startswith("[^") and re.search(found[0], WIDE_WHITESPACE, re.ASCII)
    return rf"(?:(?!\s){found[0]})" if is_affected else found[0]


def _respelled(escape: re.Match[str]) -> str:
    if digits := escape[1] or escape[2] or escape[3]:
        return rf"\x{{{int(digits, 16):x}}}"
    return _MEANINGS.get(escape[0], escape[0])
