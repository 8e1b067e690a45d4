"""Groups texts into requests of a moderate size."""

from __future__ import annotations

from collections.abc import Iterable

_CHARACTERS_A_REQUEST = 32_768


def batches(texts: Iterable[str], most_characters: int = _CHARACTERS_A_REQUEST) -> list[list[str]]:
    groups: list[list[str]] = []
    room = 0
    for text in texts:
        if len(text) >= room:
            groups.append([])
            room = most_characters
        groups[-1].append(text)
        room -= len(text) + 1
    return groups
