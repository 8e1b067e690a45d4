"""Walks two JSON documents side by side, so that a difference is found without a list of the keys to look at."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tokcheck.model.display import quote

# Stands for a key that is not there, which is not the same as a null.
ABSENT: Any = type("Absent", (), {})()


class FieldDifference(NamedTuple):
    path: tuple[str | int, ...]
    expected: Any
    found: Any

    @property
    def key(self) -> str:
        return ".".join(map(str, self.path))

    def __str__(self) -> str:
        return f"{quote(self.key)} is {shown(self.found)} here, and {shown(self.expected)} in the reference"


def field_differences(expected: Any, found: Any, path: tuple[str | int, ...] = ()) -> Iterator[FieldDifference]:
    """The smallest parts that differ. Lists of unequal length, and objects of another `type`, differ as a whole."""
    if expected == found:
        return
    if isinstance(expected, Mapping) and isinstance(found, Mapping) and _are_of_one_type(expected, found):
        for key in dict.fromkeys([*expected, *found]):
            yield from field_differences(expected.get(key, ABSENT), found.get(key, ABSENT), (*path, key))
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        for place, items in enumerate(zip(expected, found, strict=True)):
            yield from field_differences(*items, (*path, place))
    else:
        yield FieldDifference(path, expected, found)


def _are_of_one_type(expected: Mapping[str, Any], found: Mapping[str, Any]) -> bool:
    return "type" not in expected or "type" not in found or expected["type"] == found["type"]


def shown(value: Any) -> str:
    if value is ABSENT:
        return "absent"
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    if isinstance(value, Mapping) and isinstance(value.get("type"), str):
        return f"a {quote(value['type'])} step"
    return quote(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))
