"""The one comparison of two documents, and the edits that copy what differs.

It walks them side by side, so that a difference is found without a list of the keys to look at.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tokcheck.knowledge.field_policies import AS_WRITTEN, FieldPolicy
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Location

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


def field_differences(
    expected: Any, found: Any, path: tuple[str | int, ...] = (), policy: FieldPolicy = AS_WRITTEN
) -> Iterator[FieldDifference]:
    """The smallest parts that differ. Lists of unequal length, and objects of another `type`, differ as a whole."""
    whole = FieldDifference(path, expected, found)
    if path and policy.ignores(whole.key):
        return
    if len(path) == 1 and policy.null_is_absent:
        whole = FieldDifference(path, *(ABSENT if value is None else value for value in (expected, found)))
    default = policy.defaults.get(whole.key, ABSENT)
    effective = [default if value is ABSENT else value for value in (whole.expected, whole.found)]
    if effective[0] == effective[1]:
        return
    are_objects = isinstance(expected, Mapping) and isinstance(found, Mapping)
    if are_objects and (not path or _are_of_one_type(expected, found)):
        for key in dict.fromkeys([*expected, *found]):
            yield from field_differences(expected.get(key, ABSENT), found.get(key, ABSENT), (*path, key), policy)
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        for place, items in enumerate(zip(expected, found, strict=True)):
            yield from field_differences(*items, (*path, place), policy)
    else:
        yield whole


def copying(
    differences: Iterable[FieldDifference], reference: Artifact, candidate: Artifact, file: str = ""
) -> list[Edit]:
    """Edits that give a GGUF, or a folder's `file`, what the reference states in these places.

    They are unsafe, since the change may have been meant. There are none unless every difference can be copied.
    """
    if reference.format is Format.GGUF:
        return [Edit("key", reference.content.metadata.get(it.key), it.key, safe=False) for it in differences]
    edits = {}
    for difference in differences:
        stated = _as_stated(difference.path, reference.documents.get(file), candidate.documents.get(file))
        if stated is None:
            return []
        value = None if stated.expected is ABSENT else stated.expected
        edits[stated.key] = Edit("key", value, Location(stated.key, file).edit_key, safe=False)
    return list(edits.values())


def _as_stated(path: tuple[str | int, ...], expected: Any, found: Any) -> FieldDifference | None:
    """The innermost value on this path that an edit can name. None if the files do not differ there."""
    depth = 0
    for key in path:
        if not (isinstance(expected, Mapping) and isinstance(found, Mapping) and isinstance(key, str)) or "." in key:
            break
        expected, found, depth = expected.get(key, ABSENT), found.get(key, ABSENT), depth + 1
    # An edit cannot write a null: it would delete the key, which then has its default.
    return FieldDifference(path[:depth], expected, found) if depth and expected not in (found, None) else None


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
