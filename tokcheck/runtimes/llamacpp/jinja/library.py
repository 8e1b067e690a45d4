"""Finds the filter, method or global function of a name. Which ones exist comes from the generated table."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from tokcheck.knowledge.llamacpp_jinja import FILTER_ALIASES, METHODS, TEXT_FILTERS
from tokcheck.runtimes.llamacpp.jinja.calls import Call, Session
from tokcheck.runtimes.llamacpp.jinja.collection_methods import LIST_METHODS, OBJECT_METHODS, attribute_of
from tokcheck.runtimes.llamacpp.jinja.errors import EngineError, RaisedError
from tokcheck.runtimes.llamacpp.jinja.operators import sliced
from tokcheck.runtimes.llamacpp.jinja.text_methods import TEXT_METHODS
from tokcheck.runtimes.llamacpp.jinja.values import (
    KINDS,
    UNDEFINED,
    Function,
    Keyword,
    Namespace,
    as_integer,
    as_key,
    as_text,
    describe,
    exact,
    is_absent,
    to_json,
)

_Table = dict[str, Callable[[Call], Any]]
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]+")
_LONGEST_DATE = 99


def method_of(value: Any, name: str, session: Session) -> Function | None:
    session.record(value, name)
    kind = KINDS[type(value)]
    if kind not in METHODS:
        raise EngineError(f"`{name}` on {describe(value)}")
    if name in METHODS[kind] and type(value) is not Namespace:
        return Function(name, partial(run_built_in, f"{kind}.{name}", IMPLEMENTED[kind][name]), value)
    return None


def run_built_in(feature: str, function: Callable[[Call], Any], call: Call) -> Any:
    call.session.features.add(feature)
    return function(call)


def apply_filter(call: Call) -> Any:
    name, value = FILTER_ALIASES.get(call.name, call.name), call.subject
    if name in TEXT_FILTERS and value is not UNDEFINED and not isinstance(value, bytes):
        value = as_text(value)
    if (method := method_of(value, name, call.session)) is not None:
        return method.run(Call(name, [value, *call.arguments[1:]], call.session, call.scope))
    raise EngineError(f"the filter `{call.name}` on {describe(value)}", "" if is_absent(value) else name)


def _default(call: Call) -> Any:
    """Unlike Python's, it also replaces none."""
    call.allow(3)
    fallback = call.at(1)
    return fallback if (not call.subject if call.named("boolean", 2) else is_absent(call.subject)) else call.subject


def _to_json(call: Call) -> bytes:
    call.allow(5)
    call.session.record_all(call.subject)
    indent, given = call.named("indent", 2), call.named("separators", 3)
    indent = indent if type(indent) is int else -1
    separators = [b", " if indent < 0 else b",", b": "]
    if isinstance(given, list | tuple):
        separators[: len(given)] = map(as_text, given[:2])
    text = to_json(call.subject, indent, separators[0], separators[1], bool(call.named("sort_keys", 4)))
    if call.named("ensure_ascii", 1):
        return _BEYOND_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], text.decode(errors="replace")).encode()
    return text


def _string(call: Call) -> bytes:
    call.session.record_all(call.subject)
    return repr(call.subject).encode() if type(call.subject) is float else as_text(call.subject)


def _slice(call: Call) -> Any:
    """It is Python's slice, and not Jinja's filter of that name. It fails without all three numbers."""
    call.allow(4)
    return sliced(call.subject, call.at(1, "int"), as_integer(call.at(2)), as_integer(call.at(3)))


def _map(call: Call) -> Any:
    if type(call.at(1)) is Keyword:
        name, default = call.named("attribute"), call.named("default")
        return type(call.subject)(attribute_of(item, name, default) for item in call.subject)
    name = call.at(1, "string").decode(errors="replace")
    calls = (call._replace(name=name, arguments=[item, *call.arguments[2:]]) for item in call.subject)
    return type(call.subject)(map(apply_filter, calls))


def _on_undefined(call: Call) -> Any:
    if call.name in ("capitalize", "lower", "title", "upper"):
        call.allow(1)
    elif call.name in ("strip", "join"):
        call.allow(*((2, ("chars",)) if call.name == "strip" else (3, ("d", "attribute"))))
    return b""


def _raise(call: Call) -> NoReturn:
    raise RaisedError(call.at(0, "string").decode(errors="replace"))


def _object(call: Call) -> Any:
    made: dict[Any, Any] = Namespace() if call.name == "namespace" else {}
    for place, argument in enumerate(call.arguments):
        if type(argument) is Keyword:
            made[argument.name.encode()] = argument.value
        elif place == 0 and isinstance(argument, dict):
            made.update(argument)
        elif place == 0 and type(argument) in (list, tuple) and all(map(_is_pair, argument)):
            made.update((as_key(key), value) for key, value in argument)
        else:
            raise EngineError(f"`{call.name}` with {describe(argument)}")
    return made


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _range(call: Call) -> list[int]:
    call.allow(3)
    bounds = [call.at(0, "int"), *map(as_integer, call.arguments[1:])]
    if bounds[2:] == [0]:
        raise EngineError("`range` with a step of zero")
    call.session.spend(len(range(*bounds)) // 8)
    return list(range(*bounds))


def _date(call: Call) -> bytes:
    pattern = call.at(0, "string").partition(b"\0")[0].decode(errors="replace")
    text = time.strftime(pattern, time.localtime(call.session.now.timestamp())).encode()
    if not 0 < len(text) <= _LONGEST_DATE:
        raise EngineError(f"`strftime_now` for a text that is empty or longer than {_LONGEST_DATE} bytes")
    return text


GLOBALS: _Table = {
    **dict.fromkeys(("dict", "namespace"), _object),
    "raise_exception": _raise,
    "strftime_now": _date,
    "range": _range,
    "tojson": _to_json,
}
_SHARED: _Table = {
    **dict.fromkeys(("string", "safe"), _string),
    "default": _default,
    "tojson": _to_json,
    "slice": _slice,
    "length": lambda call: len(call.subject),
    "abs": lambda call: abs(call.subject),
    "int": lambda call: exact(int(call.subject)),
    "float": lambda call: float(call.subject),
}
_EMPTY_LISTS = ("items", "list", "map", "reject", "rejectattr", "reverse", "select", "selectattr", "sort", "unique")
_ON_NONE: _Table = _SHARED | dict.fromkeys(_EMPTY_LISTS, lambda _: [])
_EMPTY_TEXTS = ("capitalize", "join", "lower", "replace", "safe", "string", "strip", "title", "truncate", "upper")
IMPLEMENTED: dict[str, _Table] = {
    **dict.fromkeys(("int", "float", "bool"), _SHARED),
    "string": _SHARED | TEXT_METHODS,
    "array": _SHARED | LIST_METHODS | {"map": _map},
    "object": _SHARED | OBJECT_METHODS,
    "none": _ON_NONE,
    "undefined": {
        **_ON_NONE,
        **dict.fromkeys(_EMPTY_TEXTS, _on_undefined),
        **dict.fromkeys(("length", "sum", "wordcount"), lambda _: 0),
        **dict.fromkeys(("first", "last", "min", "max"), lambda _: UNDEFINED),
    },
}
