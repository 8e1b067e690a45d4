"""Stores a GGUF value as the type that llama.cpp wants, where that loses nothing."""

from __future__ import annotations

from typing import Any

from tokcheck.model.gguf import Field, GgufType
from tokcheck.runtimes.llamacpp.keys import EXPECTED_TYPES

_RANGES = {GgufType.UINT8: range(1 << 8), GgufType.UINT32: range(1 << 32), GgufType.INT32: range(-(1 << 31), 1 << 31)}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_LARGEST_FLOAT32 = 3.4e38


def retyped(key: str, found: Field) -> Field | None:
    wanted, item_type = EXPECTED_TYPES.get(key, (GgufType.STRING, None))
    values = found.value if found.type is GgufType.ARRAY else [found.value]
    converted = [_as(item_type if item_type is not None else wanted, value) for value in values]
    if None in converted:
        return None
    if item_type is None:
        return Field(wanted, converted[0]) if len(converted) == 1 else None
    return Field(wanted, converted, item_type) if found.type is GgufType.ARRAY else None


def _as(wanted: GgufType, value: Any) -> Any:
    if wanted is GgufType.STRING:
        return value if isinstance(value, str) else None
    if wanted is GgufType.BOOL:
        return _TRUTHS.get(str(value).lower().removesuffix(".0"))
    if isinstance(value, str) and value.isdecimal() and len(value) < 19:
        value = int(value)
    if type(value) not in (int, float):
        return None
    if wanted is GgufType.FLOAT32:
        return float(value) if abs(value) <= _LARGEST_FLOAT32 else None
    return int(value) if float(value).is_integer() and int(value) in _RANGES[wanted] else None
