"""The filters and methods of lists and objects."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tokcheck.runtimes.llamacpp.jinja.calls import Call
from tokcheck.runtimes.llamacpp.jinja.errors import EngineError, InexactError
from tokcheck.runtimes.llamacpp.jinja.operators import compare_loosely
from tokcheck.runtimes.llamacpp.jinja.predicates import PREDICATES, passes
from tokcheck.runtimes.llamacpp.jinja.values import (
    UNDEFINED,
    Resorted,
    as_integer,
    as_text,
    check_size,
    describe,
    exact,
    is_number,
    look_up,
)

# Up to this length `std::sort` is an insertion sort, which keeps equal items in their order.
_STABLE_UP_TO = 16


def attribute_of(item: Any, name: Any, default: Any = UNDEFINED) -> Any:
    """A dot in the name has no meaning."""
    if name is not UNDEFINED and isinstance(item, dict):
        return look_up(item, name, default)
    index = int(name[:40]) if isinstance(name, bytes) and name.isdigit() else name
    is_inside = isinstance(item, list | tuple) and isinstance(index, int) and -len(item) <= index < len(item)
    return item[index] if is_inside else default


def _keys(call: Call, place: int) -> list[Any]:
    name = call.named("attribute", place)
    return [item if name is UNDEFINED else attribute_of(item, name) for item in call.subject]


def _select(call: Call) -> list[Any]:
    name, place = (call.at(1, "string"), 2) if call.name.endswith("attr") else (None, 1)
    test = call.at(place, "string").decode(errors="replace") if place < len(call.arguments) else None

    def is_chosen(value: Any) -> bool:
        if test is None:
            return bool(value)
        return passes(call._replace(name=test, arguments=[value, *call.arguments[place + 1 :]]))

    if test is not None and not PREDICATES["test"](call._replace(arguments=[call.at(place)])):
        raise EngineError(f"the test `{test}`", f"test {test}")
    keeps = call.name.startswith("select")
    return [it for it in call.subject if is_chosen(it if name is None else attribute_of(it, name)) == keeps]


def _join(call: Call) -> bytes:
    call.allow(3, ("d", "attribute"))
    separator, items = call.named("d", 1), _keys(call, 2)
    for item in items:
        if not (isinstance(item, bytes) or is_number(item)):
            raise EngineError(f"`join` on a list that holds {describe(item)}")
    separator, texts = b"" if separator is UNDEFINED else as_text(separator), list(map(as_text, items))
    check_size(sum(map(len, texts)) + len(separator) * len(texts))
    return bytes(separator.join(texts))


def _sum(call: Call) -> Any:
    call.allow(3, ("attribute", "start"))
    start, items = call.named("start", 2), _keys(call, 1)
    total = 0 if start is UNDEFINED else start if type(start) is float else as_integer(start)
    for item in items:
        if not is_number(item):
            raise EngineError(f"`sum` on a list that holds {describe(item)}")
        total += item
    return exact(total)


def _changeable(call: Call) -> list[Any]:
    if not isinstance(items := call.subject, list):
        raise EngineError(f"`{call.name}` on a tuple")
    return items


def _append(call: Call) -> Any:
    _changeable(call).append(call.at(1))
    return call.subject


def _pop(call: Call) -> Any:
    call.allow(2)
    items, index = _changeable(call), as_integer(call.optional(1, -1))
    if not -len(items) <= index < len(items):
        raise EngineError("`pop` past the end of a list")
    return items.pop(index)


def _in_order(items: list[Any], keys: list[Any], reverse: bool) -> list[Any]:
    """Case always counts."""
    if len(items) < 2:
        return items
    is_ordered = all(map(is_number, keys)) or all(isinstance(key, bytes) for key in keys)
    if not is_ordered or (len(keys) > _STABLE_UP_TO and len(set(keys)) < len(keys)):
        raise InexactError("the template sorts values that have no single order")
    return [items[place] for place in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]


def _sort(call: Call) -> Any:
    call.allow(4)
    return type(call.subject)(_in_order(list(call.subject), _keys(call, 3), bool(call.named("reverse", 1))))


def _dictsort(call: Call) -> Any:
    pairs, side = list(call.subject.items()), call.named("by", 2) == b"value"
    ordered = _in_order(pairs, [pair[side] for pair in pairs], bool(call.named("reverse", 3)))
    return dict(pairs) if [key for key, _ in ordered] == list(call.subject) else Resorted(ordered)


def _extreme(call: Call) -> Any:
    call.allow(4)
    keys, best = _keys(call, 2), 0
    for place, key in enumerate(keys):
        best = place if compare_loosely(operator.lt if call.name == "min" else operator.gt, key, keys[best]) else best
    return call.subject[best] if keys else UNDEFINED


def _unique(call: Call) -> list[Any]:
    call.allow(3)
    kept: list[tuple[Any, Any]] = []
    for key, item in zip(_keys(call, 2), call.subject, strict=True):
        call.session.spend(len(kept))
        if not any(compare_loosely(operator.eq, seen, key) for seen, _ in kept):
            kept.append((key, item))
    return [item for _, item in kept]


def _get(call: Call) -> Any:
    call.allow(3)
    return look_up(call.subject, call.at(1, "string"), call.optional(2, None))


LIST_METHODS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(("select", "reject", "selectattr", "rejectattr"), _select),
    **dict.fromkeys(("min", "max"), _extreme),
    "list": lambda call: list(call.subject),
    "first": lambda call: attribute_of(call.subject, 0),
    "last": lambda call: attribute_of(call.subject, -1),
    "reverse": lambda call: call.subject[::-1],
    "join": _join,
    "sum": _sum,
    "append": _append,
    "pop": _pop,
    "sort": _sort,
    "unique": _unique,
}
OBJECT_METHODS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(("keys", "list"), lambda call: list(call.subject)),
    "values": lambda call: list(call.subject.values()),
    "items": lambda call: list(call.subject.items()),
    "get": _get,
    "dictsort": _dictsort,
}
