"""The functions that Go gives every template. `and` and `or` are lazy, so they are in `execution`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tokcheck.runtimes.ollama.go.syntax import unsupported
from tokcheck.runtimes.ollama.go.values import GoRuntimeError, JsonMap, JsonSlice, OneOrMany, is_true, printed

Functions = Mapping[str, Callable[..., Any]]

_BASIC = (bool, int, float, str)
_VERB = re.compile(r"%(.?)", re.DOTALL)


def _bytes(text: str) -> bytes:
    """Go counts and cuts a string by its bytes."""
    return text.encode("utf-8", "surrogatepass")


def _length(value: Any) -> int:
    if not isinstance(value, str | list | dict):
        raise GoRuntimeError("`len` of something that has no length")
    return len(_bytes(value) if isinstance(value, str) else value)


def _index(value: Any, *keys: Any) -> Any:
    for key in keys:
        if isinstance(value, dict) and isinstance(key, str):
            if key not in value and isinstance(value, JsonMap):
                raise unsupported("looks up a key that a tool lacks")
            value = value.get(key)
        elif not isinstance(value, str | list) or type(key) is not int:
            raise GoRuntimeError("`index` of something that has no such items")
        elif not 0 <= key < _length(value):
            raise GoRuntimeError(f"index out of range: {key}")
        else:
            value = (_bytes(value) if isinstance(value, str) else value)[key]
    return value


def _slice(value: Any, *bounds: Any) -> Any:
    if len(bounds) > 2:
        raise unsupported("gives `slice` a capacity")
    if not isinstance(value, str | list) or any(type(bound) is not int for bound in bounds):
        raise GoRuntimeError("`slice` of something that cannot be sliced so")
    start, end = bounds[0] if bounds else 0, bounds[1] if bounds[1:] else _length(value)
    if not 0 <= start <= end <= _length(value):
        raise GoRuntimeError(f"slice index out of range: {start}:{end}")
    if isinstance(value, list):
        return type(value)(value[start:end]) if end > start else []
    try:
        return _bytes(value)[start:end].decode()
    except UnicodeDecodeError:
        raise unsupported("cuts a character in two") from None


def _equal(first: Any, second: Any, *more: Any) -> bool:
    return any(_is_same(first, other) for other in (second, *more))


def _is_same(first: Any, second: Any) -> bool:
    if not isinstance(first, _BASIC) and not isinstance(second, _BASIC) and (first, second) != (None, None):
        raise unsupported("compares lists, maps or messages")
    if first is not None and second is not None and type(first) is not type(second):
        raise GoRuntimeError("incompatible types for comparison")
    return bool(first == second)


def _ordered(test: Callable[[Any, Any], bool], first: Any, second: Any) -> bool:
    if type(first) is not type(second) or type(first) not in (int, float, str):
        raise GoRuntimeError("incompatible types for comparison")
    return test(first, second)


def _print(*values: Any) -> str:
    """Puts a space between two values of which neither is a string."""
    pairs = zip(("", *values), values, strict=False)
    return "".join(
        (" " if not isinstance(last, str) and not isinstance(it, str) else "") + printed(it) for last, it in pairs
    )


def _printf(form: Any, *values: Any) -> str:
    if not isinstance(form, str):
        raise GoRuntimeError("the format of `printf` is no string")
    if sum(verb != "%" for verb in _VERB.findall(form)) != len(values):
        raise unsupported("gives `printf` more or fewer values than verbs")
    left = iter(values)
    return _VERB.sub(lambda verb: "%" if verb[1] == "%" else _formatted(verb[1], next(left)), form)


def _formatted(verb: str, value: Any) -> str:
    fitting = {"s": (str, JsonMap, JsonSlice, OneOrMany), "d": (int,), "t": (bool,)}
    if verb == "v" or type(value) in fitting.get(verb, ()):
        return printed(value)
    if verb == "q" and isinstance(value, str) and value.replace("\n", "").isprintable():
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
    raise unsupported("uses a `printf` format other than plain %s, %d, %t, %q and %v")


def _not_rendered(name: str, *_: Any) -> None:
    raise unsupported(f"calls `{name}`")


BUILT_IN: Functions = {
    "not": lambda value: not is_true(value),
    "len": _length,
    "index": _index,
    "slice": _slice,
    "eq": _equal,
    "ne": lambda first, second: not _is_same(first, second),
    **{name: partial(_ordered, getattr(operator, name)) for name in ("lt", "le", "gt", "ge")},
    "print": _print,
    "printf": _printf,
    "println": lambda *values: " ".join(map(printed, values)) + "\n",
    **{name: partial(_not_rendered, name) for name in ("call", "html", "js", "urlquery")},
}
LAZY = ("and", "or")
