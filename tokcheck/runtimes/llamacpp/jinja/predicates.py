"""The tests that follow `is`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from tokcheck.knowledge.llamacpp_jinja import TESTS
from tokcheck.runtimes.llamacpp.jinja.calls import Call
from tokcheck.runtimes.llamacpp.jinja.errors import EngineError, InexactError
from tokcheck.runtimes.llamacpp.jinja.operators import compare_loosely, contains
from tokcheck.runtimes.llamacpp.jinja.values import KINDS, UNDEFINED

_OF_KIND = {
    "boolean": ("bool",),
    "callable": ("function",),
    "string": ("string",),
    "mapping": ("object",),
    "integer": ("int",),
    "float": ("float",),
    "number": ("int", "float"),
    "none": ("none",),
    "undefined": ("undefined",),
    **dict.fromkeys(("iterable", "sequence"), ("object", "array", "string", "undefined")),
}
_RELATIONS = {"equalto": "eq", "greaterthan": "gt", "lessthan": "lt"} | {
    it: it for it in ("eq", "ne", "ge", "gt", "lt")
}


def passes(call: Call) -> bool:
    if call.name not in TESTS:
        raise EngineError(f"the test `{call.name}`", f"test {call.name}")
    call.session.features.add(f"global.test_is_{call.name}")
    return bool(PREDICATES[call.name](call))


def _relates(relation: Callable[[Any, Any], Any], call: Call) -> bool:
    call.allow(2)
    return compare_loosely(relation, call.subject, call.at(1))


def _is_divisible(call: Call) -> bool:
    if (divisor := call.at(1, "int")) == 0:
        raise EngineError("`divisibleby` with zero")
    return not call.at(0, "int") % divisor


def _is_same(call: Call) -> bool:
    one, other = call.subject, call.at(1)
    if KINDS[type(one)] != KINDS[type(other)] or one is UNDEFINED:
        return False
    if one is None or isinstance(one, bool | list | dict):
        return one is other
    if one == other and not (type(one) is int and -5 <= one <= 256):
        raise InexactError("the template asks whether two equal values are one object")
    return bool(one == other)


PREDICATES: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(_OF_KIND, lambda call: KINDS[type(call.subject)] in _OF_KIND[call.name]),
    **{name: partial(_relates, getattr(operator, relation)) for name, relation in _RELATIONS.items()},
    "defined": lambda call: call.subject is not UNDEFINED,
    "true": lambda call: call.subject is True,
    "false": lambda call: call.subject is False,
    "odd": lambda call: call.at(0, "int") % 2,
    "even": lambda call: not call.at(0, "int") % 2,
    "lower": lambda call: call.at(0, "string").lower() == call.subject,
    "upper": lambda call: call.at(0, "string").upper() == call.subject,
    "in": lambda call: contains(call.at(1), call.subject),
    # The engine has the last two by name, and fails when they are used.
    "test": lambda call: call.at(0, "string").decode(errors="replace") in (*TESTS, "escaped", "filter"),
    "divisibleby": _is_divisible,
    "sameas": _is_same,
}
