"""The facts that `tokcheck encode` and `tokcheck decode` print."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tokcheck.api.tokenizer import decode_or_raise, encode_or_raise
from tokcheck.compare.probes.counterexamples import encoding
from tokcheck.compare.rules.chat.markers import nearest_token
from tokcheck.knowledge.chat_formats import MARKER
from tokcheck.model.display import quote
from tokcheck.model.errors import UsageError
from tokcheck.runtimes.runtime import Model

_TYPED_ESCAPE = re.compile(r"\\[nt]")
_MOST_HINTS = 8
_IN_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_ID = re.compile(r"-?[0-9]{1,18}")


def encode_with_each(models: Sequence[Model], text: str, add_special: bool) -> list[dict[str, Any]]:
    results = []
    for model in models:
        ids = encode_or_raise(model, text, add_special)
        hints = [*_escape_hints(text), *_marker_hints(model, text, ids)][:_MOST_HINTS]
        results.append({"path": model.path, "runtime": model.runtime.name, **encoding(model, ids), "hints": hints})
    return results


def parse_ids(pasted: str) -> list[int]:
    """Reads `1,2,3`, `1 2 3`, `[1, 2, 3]` or a printed tensor."""
    lists = _IN_BRACKETS.findall(pasted)
    if len(lists) > 1:
        raise UsageError(f"--ids takes one list of ids, and this holds {len(lists)}")
    words = (lists[0] if lists else pasted.strip().strip("()")).replace(",", " ").split()
    if wrong := next((word for word in words if not _ID.fullmatch(word)), None):
        raise UsageError(f"--ids takes whole numbers such as 1,2,3, and {quote(wrong)} is not one")
    return list(map(int, words))


def decode_with_each(models: Sequence[Model], ids: list[int], skip_special: bool) -> list[dict[str, Any]]:
    return [
        {
            "path": model.path,
            "runtime": model.runtime.name,
            "text": decode_or_raise(model, ids, skip_special),
            "streamed": decode_or_raise(model, ids, skip_special, streamed=True),
            **encoding(model, ids),
        }
        for model in models
    ]


def _escape_hints(text: str) -> list[str]:
    found = _TYPED_ESCAPE.search(text)
    if found is None or "\n" in text:
        return []
    meant = "a newline" if found[0] == "\\n" else "a tab"
    return [f"the text holds a backslash and `{found[0][1]}`, not {meant}; use --file, or $'...' in the shell"]


def _marker_hints(model: Model, text: str, ids: list[int]) -> list[str]:
    whole = {model.vocab.meaning(i).strip() for i in set(ids) if model.vocab.has(i)}
    hints = []
    for marker in dict.fromkeys(MARKER.findall(text)):
        if marker in whole:
            continue
        if (token_id := model.vocab.index.get(marker)) is not None:
            reason = f"it is token {token_id}, of type {model.vocab.kind(token_id).name}, but was not matched"
        elif nearest := nearest_token(model, marker):
            reason = f"it is no token; did you mean {quote(nearest)}?"
        elif "|" in marker or "｜" in marker or "_" in marker or marker.isupper():
            reason = "this vocabulary has no such token"
        else:
            continue  # most likely HTML
        hints.append(f"{quote(marker)} fell apart into pieces: {reason}")
    return hints
