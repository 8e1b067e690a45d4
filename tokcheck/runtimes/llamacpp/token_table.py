"""Loads the columns of the vocabulary: the part of the work that grows with its size."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tokcheck.model.gguf import SCORES_KEY, TOKENS_KEY, TYPES_KEY, GgufType, Metadata
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.llamacpp.characters import before_nul
from tokcheck.runtimes.llamacpp.keys import KeyReader
from tokcheck.runtimes.runtime import Refusal

_KNOWN_KINDS = bytes(Kind).ljust(256, bytes([Kind.UNDEFINED]))


@dataclass(frozen=True)
class TokenTable:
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
    if all(texts) and "\0" not in "".join(texts):
        return texts
    return [before_nul(text) or f"[EMPTY_{token_id}]" for token_id, text in enumerate(texts)]


def _refuse_duplicates(keys: KeyReader, texts: list[str], index: dict[str, int]) -> None:
    """The ids are those of every token involved, first occurrences too."""
    repeats = [token_id for token_id, text in enumerate(texts) if index[text] != token_id]
    text = texts[repeats[0]]
    message = f"tokens {index[text]} and {repeats[0]} are both {text[:60]!r}"
    if len(repeats) > 1:
        message += f", and {len(repeats) - 1:,} more repeat an earlier token"
    involved = {*repeats, *(index[texts[token_id]] for token_id in repeats)}
    keys.refuse("duplicate-token", TOKENS_KEY, message, tuple(sorted(involved)))


def _column(keys: KeyReader, key: str, count: int, filler: float) -> list[Any] | None:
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
