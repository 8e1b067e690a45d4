"""Changes to parsed JSON that leave the original, and the order of its keys, alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def with_value(document: Any, path: Sequence[str], value: Any) -> dict[str, Any]:
    """None deletes the key."""
    copy = dict(document) if isinstance(document, Mapping) else {}
    if len(path) > 1:
        copy[path[0]] = with_value(copy.get(path[0]), path[1:], value)
    elif value is None:
        copy.pop(path[0], None)
    else:
        copy[path[0]] = value
    return copy
