"""Rewrites a probe so that a known difference no longer affects it, and whatever else is wrong still shows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from tokcheck.runtimes.runtime import Model

Workaround = Callable[[str], Iterable[str]]


def _cutter(model: Model, ids: Iterable[int]) -> Callable[[str], list[str]]:
    """Splits a text into fragments and the tokens between them."""
    wanted = set(ids)

    def cut(text: str) -> list[str]:
        found = {model.vocab.meaning(i) for i in wanted.intersection(model.encode(text) or ())}
        found.update(meaning for meaning in few if meaning in text)
        pattern = "|".join(map(re.escape, sorted(filter(None, found), key=len, reverse=True)))
        return re.split(f"({pattern})", text) if pattern else [text]

    # A token that the model fails to match is not among its ids, so a short list is searched for by text too.
    few = [model.vocab.meaning(i) for i in wanted] if len(wanted) <= 64 else []
    return cut


def cut_after_tokens(model: Model) -> Workaround:
    """Ends a probe after each whole token, so that no text follows one."""
    cut = _cutter(model, model.whole_ids)

    def workaround(text: str) -> list[str]:
        pieces = cut(text)
        return [fragment + token for fragment, token in zip(pieces[::2], [*pieces[1::2], ""], strict=True)]

    return workaround


def without_tokens(model: Model, ids: Iterable[int]) -> Workaround:
    cut = _cutter(model, ids)
    return lambda text: cut(text)[::2]


def with_leading_spaces(model: Model) -> Workaround:
    """Starts each fragment with the space that one side would add."""
    fragments = without_tokens(model, model.whole_ids)
    return lambda text: [" " + fragment.removeprefix(" ") for fragment in fragments(text) if fragment]


def without_leading_spaces(model: Model) -> Workaround:
    """Lets no fragment start with a space, at the start of the text or after a whole token."""
    cut = cut_after_tokens(model)
    return lambda text: [probe for piece in cut(text) for probe in behind_a_letter(piece)]


def behind_a_letter(text: str) -> list[str]:
    return ["x" + text if text.startswith((" ", "▁")) else text]
