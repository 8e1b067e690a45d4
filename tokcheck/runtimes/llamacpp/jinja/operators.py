"""The engine's operators, comparisons and slices."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tokcheck.runtimes.llamacpp.jinja.errors import EngineError, InexactError
from tokcheck.runtimes.llamacpp.jinja.values import (
    UNDEFINED,
    JoinedText,
    as_key,
    as_text,
    check_size,
    concatenate,
    describe,
    equal,
    exact,
    is_absent,
    is_number,
)

_Binary = Callable[[Any, Any], Any]
_ORDER: dict[str, _Binary] = {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}
_ARITHMETIC: dict[str, _Binary] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": lambda a, b: a // b if type(a) is type(b) is int else float(math.floor(a / b)),
    "%": lambda a, b: type(a + b)(math.fmod(a, b)),  # as in C, the result has the sign of `a`
}


def _unsupported(symbol: str, left: Any, right: Any) -> EngineError:
    feature = "" if is_absent(left) or is_absent(right) else f"operator {symbol}"
    return EngineError(f"`{symbol}` between {describe(left)} and {describe(right)}", feature)


def compare(symbol: str, left: Any, right: Any) -> bool:
    if symbol in ("==", "!="):
        return equal(left, right) == (symbol == "==")
    if symbol in _ORDER:
        if (is_number(left) and is_number(right)) or (isinstance(left, bytes) and isinstance(right, bytes)):
            return bool(_ORDER[symbol](left, right))
    elif right is UNDEFINED or not (left is UNDEFINED or all(isinstance(it, list | tuple) for it in (left, right))):
        return contains(right, left) == (symbol == "in")
    raise _unsupported(symbol, left, right)


def contains(collection: Any, item: Any) -> bool:
    if collection is UNDEFINED:
        return False
    if isinstance(collection, list | tuple):
        return any(equal(item, other) for other in collection)
    if isinstance(collection, dict):
        return as_key(item) in collection
    if isinstance(collection, bytes) and isinstance(item, bytes):
        return item in collection
    raise _unsupported("in", item, collection)


def compare_loosely(relation: _Binary, left: Any, right: Any) -> bool:
    """As tests and filters compare: a number and a string by their texts, and most other pairs as false."""
    if is_number(left) and is_number(right):
        return bool(relation(left, right))
    if all(isinstance(it, bytes) or is_number(it) for it in (left, right)):
        return bool(relation(as_text(left), as_text(right)))
    if type(left) is type(right) is bool:
        if relation not in (operator.eq, operator.ne):
            raise EngineError("the order of two booleans")
        return bool(relation(left, right))
    return False


def calculate(symbol: str, left: Any, right: Any) -> Any:
    if symbol in ("+", "~") and (isinstance(left, bytes) or isinstance(right, bytes)):
        return concatenate([as_text(it) for it in (left, right) if not is_absent(it)])
    if symbol in _ARITHMETIC and is_number(left) and is_number(right):
        if right == 0 and symbol in ("/", "//", "%"):
            raise InexactError("the template divides by zero")
        return exact(_ARITHMETIC[symbol](left, right))
    if symbol == "+" and isinstance(left, list | tuple) and isinstance(right, list | tuple):
        check_size(8 * (len(left) + len(right)))
        return [*left, *right]
    text, times = (left, right) if isinstance(left, bytes) else (right, left)
    if symbol == "*" and isinstance(text, bytes) and type(times) is int:
        check_size(len(text) * times)
        return JoinedText(text * times)
    raise _unsupported(symbol, left, right)


def sliced(items: Any, start: int, stop: int, step: int) -> Any:
    """Going backwards, a stop of -1 means the very start, and a start before the first item means the first."""
    if step == 0:
        raise EngineError("a slice with a step of zero")
    if step > 0:
        return items[start:stop:step]
    return items[max(start, -len(items)) : None if stop == -1 else stop : step]
