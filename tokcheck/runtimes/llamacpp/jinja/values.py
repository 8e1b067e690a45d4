"""The engine's values, and how they print.

Strings are `bytes`, because the engine counts, slices, strips and changes case by the byte. Numbers, booleans, none,
lists, tuples and objects are Python's own.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable
from typing import Any

from tokcheck.model.limits import MAX_RENDER_BYTES
from tokcheck.runtimes.llamacpp.jinja.errors import EngineError, InexactError

DEEPEST = 128
_LARGEST_EXACT = 2**53


class Undefined:
    def __bool__(self) -> bool:
        return False


UNDEFINED = Undefined()


class JoinedText(bytes):
    """A string that was put together from several. The engine keeps the pieces apart, which a few filters show."""


class Distinct(bytes):
    """A string that Python never shares or hands back as a result, so that its uses can be told by its identity."""


class Namespace(dict[Any, Any]):
    """An object without methods, such as `loop`."""


class Resorted(dict[Any, Any]):
    """The result of `dictsort`, in which the engine can iterate but finds the wrong value for a key."""


class Keyword:
    """A keyword argument. It takes up a position among the others."""

    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value

    def __bool__(self) -> bool:
        raise EngineError(f"the keyword argument `{self.name}` in this call")


class Function:
    def __init__(self, name: str, run: Callable[..., Any], *bound: Any) -> None:
        self.name, self.run, self.bound = name, run, bound

    def __bool__(self) -> bool:
        raise EngineError(f"`.{self.name}` as a value, which there is the method and not the key", "method as value")


KINDS: dict[type, str] = {
    **dict.fromkeys((bytes, JoinedText, Distinct), "string"),
    **dict.fromkeys((list, tuple), "array"),
    **dict.fromkeys((dict, Namespace, Resorted), "object"),
    int: "int",
    float: "float",
    bool: "bool",
    type(None): "none",
    Undefined: "undefined",
    Function: "function",
    Keyword: "keyword",
}
_DESCRIPTIONS = {"array": "a list", "object": "a mapping", "int": "an integer", "none": "none"}
_DESCRIPTIONS |= {"undefined": "an undefined value", "keyword": "a keyword argument", "bool": "a boolean"}


def describe(value: Any) -> str:
    kind = KINDS[type(value)]
    return _DESCRIPTIONS.get(kind, f"a {kind}")


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def is_absent(value: Any) -> bool:
    return value is None or value is UNDEFINED


def exact(number: Any) -> Any:
    """The engine computes in doubles, even with integers."""
    if not math.isfinite(number) or (isinstance(number, int) and abs(number) > _LARGEST_EXACT):
        raise InexactError("the template works with a number that is too big")
    return number


def check_size(size: int) -> None:
    if size > MAX_RENDER_BYTES:
        raise InexactError("the template makes too long a text")


def from_json(value: Any, string: Callable[[bytes], bytes] = bytes) -> Any:
    if isinstance(value, str):
        return string(value.encode(errors="surrogateescape"))
    if isinstance(value, dict):
        return {from_json(key): from_json(item, string) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [from_json(item, string) for item in value]
    return exact(value) if is_number(value) else value


def can_be_key(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(can_be_key, value))
    return value is None or isinstance(value, bytes | int | float)


def as_key(value: Any) -> Any:
    if not can_be_key(value):
        raise EngineError(f"{describe(value)} as a key")
    return value


def look_up(mapping: dict[Any, Any], key: Any, default: Any = UNDEFINED) -> Any:
    if type(mapping) is Resorted and as_key(key) in mapping:
        raise InexactError("the template looks a key up in the result of `dictsort`")
    return mapping.get(key if type(key) is bytes else as_key(key), default)


def equal(one: Any, other: Any) -> bool:
    """A list or an object that holds another is equal to nothing, and the order of an object's keys counts."""
    if isinstance(one, dict) and isinstance(other, dict):
        return all(map(can_be_key, (*one.values(), *other.values()))) and list(one.items()) == list(other.items())
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return all(map(can_be_key, (*one, *other))) and one == other
    if isinstance(one, Function) and isinstance(other, Function):
        raise InexactError("the template compares two functions")
    return bool(one == other)


def as_integer(value: Any) -> int:
    if not isinstance(value, int | float):
        raise EngineError(f"{describe(value)} as a number")
    return int(value)


def as_text(value: Any) -> bytes:
    """What `~` and the text filters make of a value."""
    if isinstance(value, bytes):
        return bytes(value) if type(value) is Distinct else value
    if isinstance(value, float):
        digits = f"{value:f}".rstrip("0")
        return (digits + ("0" if digits.endswith(".") else "")).encode()
    if value is None or isinstance(value, int):
        return str(value).encode()
    if isinstance(value, dict):
        return b"{%s}" % b", ".join(_quoted(key) + b": " + _quoted(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        items = b", ".join(map(_quoted, value))
        return b"[%s]" % items if isinstance(value, list) else b"(%s%s)" % (items, b"," * (len(value) == 1))
    raise EngineError(f"{describe(value)} as text")


def _quoted(value: Any) -> bytes:
    if isinstance(value, Undefined | Function | Keyword):
        raise InexactError(f"the template prints a collection that holds {describe(value)}")
    if isinstance(value, bytes):
        return _json_string(value) if b"'" in value else b"'%s'" % value
    return as_text(value)


def concatenate(texts: Iterable[bytes]) -> bytes:
    pieces = [text for text in texts if text]
    if len(pieces) < 2:
        return as_text(pieces[0]) if pieces else b""
    check_size(sum(map(len, pieces)))
    return JoinedText(b"".join(pieces))


def printed(values: Iterable[Any]) -> bytes:
    """What `{{ }}` writes: a list's items with nothing between them, and nothing for none or an object."""
    return concatenate([value if isinstance(value, bytes) else _printed(value) for value in values])


def _printed(value: Any) -> bytes:
    if isinstance(value, list | tuple):
        return printed(value)
    return as_text(value) if isinstance(value, int | float) else b""


def _json_string(text: bytes) -> bytes:
    return json.dumps(text.decode("latin-1"), ensure_ascii=False).encode("latin-1")


def to_json(value: Any, indent: int, comma: bytes, colon: bytes, sorts_keys: bool) -> bytes:
    """A negative `indent` keeps it on one line."""

    def write(value: Any, level: int) -> bytes:
        if isinstance(value, bytes):
            return _json_string(value)
        if isinstance(value, dict):
            pairs = [(repr(key).encode() if type(key) is float else as_text(key), it) for key, it in value.items()]
            pairs = sorted(pairs, key=lambda pair: pair[0]) if sorts_keys else pairs
            return b"{%s}" % lines([_json_string(key) + colon + write(it, level + 1) for key, it in pairs], level)
        if isinstance(value, list | tuple):
            return b"[%s]" % lines([write(item, level + 1) for item in value], level)
        return json.dumps(value if isinstance(value, int | float) else None).encode()

    def lines(items: list[bytes], level: int) -> bytes:
        if level >= DEEPEST:
            raise EngineError(f"`tojson` on more than {DEEPEST} levels")
        if indent < 0 or not items:
            return comma.join(items)
        check_size(indent * (level + 1) * len(items))
        outer = b"\n" + b" " * (indent * level)
        return comma.join(outer + b" " * indent + item for item in items) + outer

    return write(value, 0)
