"""Go's values, and how `fmt` and `encoding/json` write them. None is nil."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from tokcheck.runtimes.ollama.go.syntax import unsupported

_HTML_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


class GoRuntimeError(Exception):
    """Go would stop executing the template with an error."""


@dataclass(frozen=True)
class Struct:
    name: str
    fields: Mapping[str, Any]
    # What `encoding/json` writes, if the fields have tags.
    tagged: Mapping[str, Any] | None = None
    methods: Mapping[str, Callable[[], Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Pointer:
    """A pointer to something that writes its own JSON, and has no fields for a template."""

    json: str


class Slice(list[Any]):
    """A list that is nil when it is empty."""


class JsonSlice(Slice):
    """Its `String` method gives JSON."""


class OneOrMany(Slice):
    """A single item is written without brackets."""


class JsonMap(dict[str, Any]):
    """Its `String` method gives JSON."""


def is_true(value: Any) -> bool:
    return isinstance(value, Struct | Pointer) or bool(value)


def printed(value: Any) -> str:
    """As the verb `%v`."""
    if isinstance(value, str):
        return value
    if value is None:
        return "<nil>"
    if isinstance(value, bool | int | JsonSlice | JsonMap):
        return as_json(value)
    if isinstance(value, float):
        return _float(value, -4, 6, 2)
    if isinstance(value, OneOrMany) and len(value) <= 1:
        return "".join(value)
    if isinstance(value, Struct):
        return f"{{{' '.join(map(printed, value.fields.values()))}}}"
    if isinstance(value, dict):
        return f"map[{' '.join(f'{key}:{printed(value[key])}' for key in sorted(value))}]"
    if isinstance(value, list) and not any(isinstance(item, Struct) and item.name[0] == "*" for item in value):
        return f"[{' '.join(map(printed, value))}]"
    raise unsupported("prints an address in memory")


def as_json(value: Any) -> str:
    if isinstance(value, Pointer):
        return value.json
    if isinstance(value, Struct):
        return json_object(value.fields if value.tagged is None else value.tagged)
    if isinstance(value, dict):
        return json_object(dict(sorted(value.items())))
    if isinstance(value, Slice) and not value:
        return "null"
    if isinstance(value, OneOrMany) and len(value) == 1:
        return as_json(value[0])
    if isinstance(value, list):
        return f"[{','.join(map(as_json, value))}]"
    if isinstance(value, float):
        return _float(value, -6, 21, 1)
    return json.dumps(value, ensure_ascii=False).translate(_HTML_ESCAPES)


def json_object(members: Mapping[str, Any]) -> str:
    """Keeps the order of the members."""
    return f"{{{','.join(f'{as_json(key)}:{as_json(value)}' for key, value in members.items())}}}"


def from_json(value: Any) -> Any:
    """What Go makes of parsed JSON when it knows no type: every number is a float."""
    if isinstance(value, Mapping):
        return {key: from_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [from_json(item) for item in value]
    return float(value) if type(value) is int else value


def _float(value: float, lowest: int, past_highest: int, exponent_digits: int) -> str:
    number = Decimal(repr(value)).normalize()
    if not number.is_finite() or lowest <= number.adjusted() < past_highest:
        return f"{number:f}"
    digits, _, exponent = f"{number:e}".partition("e")
    return f"{digits}e{exponent[0]}{exponent[1:].zfill(exponent_digits)}"
