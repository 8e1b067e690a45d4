"""Takes a setting from untrusted data. A value of the wrong type is unknown."""

from __future__ import annotations

from typing import Any

from tokcheck.runtimes.runtime import Setting

Raw = Setting[Any] | None
# What a GGUF's UINT32 and FLOAT32 can hold.
_INTEGER_LIMIT = 1 << 32
_FLOAT_LIMIT = 3e38


def integer(raw: Raw, least: int = 0) -> Setting[int] | None:
    return raw if raw and type(raw.value) is int and least <= raw.value < _INTEGER_LIMIT else None


def real(raw: Raw) -> Setting[float] | None:
    return Setting(float(raw.value), raw.location) if raw and _is_real(raw.value) else None


def reals(raw: Raw) -> Setting[tuple[float, ...]] | None:
    if raw and isinstance(raw.value, list) and raw.value and all(map(_is_real, raw.value)):
        return Setting(tuple(map(float, raw.value)), raw.location)
    return None


def text(raw: Raw) -> Setting[str] | None:
    return raw if raw and isinstance(raw.value, str) else None


def share_of(hidden: Setting[int] | None, heads: Setting[int] | None, location: str) -> Setting[int] | None:
    """The head size that runtimes assume when none is stated."""
    return Setting(hidden.value // heads.value, location, "default") if hidden and heads and heads.value else None


def _is_real(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < _FLOAT_LIMIT
