"""Finds the shortest text that shows a fault."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.for_server import most_probes
from tokcheck.compare.rule import Fault
from tokcheck.runtimes.runtime import Ids, Model

# Keeps those of the texts that still show the difference.
Filter = Callable[[Sequence[str]], list[str]]
_BATCH = 256
# Where each text costs a request to a server, only so many are tried for one counterexample.
_COSTLY_PROBES, _COSTLY_CUTS = 16, 80


def find_differing_text(comparison: Comparison, fault: Fault, after: Model | None) -> str | None:
    """A text that differs because of this fault. `after` is the candidate with its edits."""
    if fault.add_special:
        return fault.probes[0]
    is_costly = most_probes(comparison.reference, comparison.candidate) is not None
    for keep in _filters(comparison, fault, after):
        if is_costly:
            tried = sorted(fault.probes, key=_awkwardness)[:_COSTLY_PROBES]
            if text := next((text for text in tried if keep([text])), None):
                return shrink_sparingly(text, keep)
            continue
        for start in range(0, len(fault.probes), _BATCH):
            if shown := keep(fault.probes[start : start + _BATCH]):
                return shrink(min(shown, key=_awkwardness), keep)
    return None


def _awkwardness(text: str) -> tuple[bool, bool, int]:
    return not text.isprintable(), not text.replace(" ", "").isalnum(), len(text)


def _filters(comparison: Comparison, fault: Fault, after: Model | None) -> list[Filter]:
    """Tests of whether a text shows this fault, the most convincing first."""
    reference, before, original = comparison.reference, comparison.repaired, comparison.candidate
    if reference.encode_error or before.encode_error:
        return []

    def differs(texts: Sequence[str]) -> list[str]:
        texts = texts_where(texts, reference, before, same=False)
        return texts if original.encode_error else texts_where(texts, reference, original, same=False)

    def avoided(texts: Sequence[str]) -> list[str]:
        assert fault.workaround
        return [text for text in differs(texts) if not comparison.differing(list(fault.workaround(text)))]

    if shows := fault.shows:
        return [lambda texts: list(filter(shows, differs(texts)))]
    if after is None or after.encode_error:
        return [avoided, differs] if fault.workaround else [differs]
    return [
        lambda texts: texts_where(differs(texts), reference, after, same=True),
        lambda texts: texts_where(differs(texts), before, after, same=False),
    ]


def texts_where(texts: Sequence[str], one: Model, other: Model, same: bool) -> list[str]:
    """The texts for which two models give the same ids, or those for which they do not."""
    results = zip(texts, one.encode_many(texts), other.encode_many(texts), strict=True)
    return [text for text, left, right in results if (left == right) == same]


def shrink(text: str, keep: Filter) -> str:
    """Cuts ever smaller pieces out of the text while the difference stays."""
    size = max(len(text) // 2, 1)
    while size:
        step = max(size // 2, 1) if len(text) > 64 else 1
        cuts = dict.fromkeys(text[:start] + text[start + size :] for start in range(0, len(text) - size + 1, step))
        if shorter := keep([cut for cut in cuts if cut]):
            text = shorter[0]
            size = min(size, max(len(text) - 1, 1))
        else:
            size = size // 2 if size > 32 else size - 1
    return text


def shrink_sparingly(text: str, keep: Filter) -> str:
    """Like `shrink`, but tries one cut at a time, and no two that overlap."""
    size, start = max(len(text) // 2, 1), 0
    for _ in range(_COSTLY_CUTS):
        if start >= len(text):
            if size == 1:
                break
            size, start = max(min(size, len(text)) // 2, 1), 0
        cut = text[:start] + text[start + size :]
        text, start = (cut, start) if cut and keep([cut]) else (text, start + size)
    return text


def counterexample(reference: Model, candidate: Model, text: str, add_special: bool = False) -> dict[str, Any] | None:
    """Both encodings, or None unless they really differ."""
    if reference.encode_error or candidate.encode_error:
        return None
    expected, found = reference.encode(text, add_special), candidate.encode(text, add_special)
    if expected == found:
        return None
    sides = {"reference": encoding(reference, expected), "candidate": encoding(candidate, found)}
    return {"text": text, "add_special": add_special, **sides}


def encoding(model: Model, ids: Ids) -> dict[str, Any]:
    """`ids` is null where the runtime fails on the text. `tokens` are as stored, and `pieces` the text they cover."""
    pieces = [model.vocab.surface(i) if model.vocab.has(i) else b"" for i in ids or ()]
    return {
        "ids": ids,
        "tokens": [model.text_of(i) for i in ids or ()],
        "pieces": [piece.decode("utf-8", "backslashreplace") for piece in pieces],
    }
