"""The facts that `tokcheck encode` prints."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tokcheck.api.tokenizer import encode_or_raise
from tokcheck.compare.probes.counterexamples import encoding
from tokcheck.compare.rules.chat.markers import MARKER, nearest_token
from tokcheck.model.display import quote
from tokcheck.runtimes.runtime import Model

_TYPED_ESCAPE = re.compile(r"\\[nt]")
_MOST_HINTS = 8


def encode_with_each(models: Sequence[Model], text: str, add_special: bool) -> list[dict[str, Any]]:
    results = []
    for model in models:
        ids = encode_or_raise(model, text, add_special)
        hints = [*_escape_hints(text), *_marker_hints(model, text, ids)][:_MOST_HINTS]
        results.append({"path": model.path, "runtime": model.runtime.name, **encoding(model, ids), "hints": hints})
    return results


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
