"""Which of vLLM's parsers read which reply. scripts/generate_reply_parsers.py runs them to find out."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

# Where several parsers read a form, the one that vLLM's documentation names for the best-known family comes first.
_USUAL = ("hermes", "qwen3_coder", "llama3_json", "pythonic", "jamba", "deepseek_r1", "qwen3", "glm47", "deepseek_v3")


class Readers(NamedTuple):
    parsers: Sequence[str]
    # Those of them that also work where the tags are not tokens of their own.
    without_tokens: Sequence[str]


@cache
def fits(kind: str) -> Mapping[str, Readers]:
    """By form. `kind` is "call" or "reasoning"."""

    def ordered(names: Sequence[str]) -> list[str]:
        return sorted(names, key=lambda name: _USUAL.index(name) if name in _USUAL else len(_USUAL))

    table = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return {form: Readers(*map(ordered, lists)) for form, lists in table[kind].items()}
