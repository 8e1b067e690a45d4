"""The filters and methods of strings."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tokcheck.runtimes.llamacpp.jinja.calls import Call
from tokcheck.runtimes.llamacpp.jinja.errors import EngineError, InexactError
from tokcheck.runtimes.llamacpp.jinja.values import (
    UNDEFINED,
    JoinedText,
    as_integer,
    as_text,
    check_size,
    concatenate,
    exact,
)

_WORD = re.compile(rb"\S+")
_INTEGER = re.compile(rb"\s*[-+]?\d{1,40}")
_FLOAT = re.compile(rb"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_OTHER_FLOAT = re.compile(rb"(?i)\s*[-+]?(?:0x|inf|nan)")


def _like(text: bytes, result: bytes) -> bytes:
    return JoinedText(result) if type(text) is JoinedText else result


def _change_case(call: Call) -> bytes:
    call.allow(1)
    text: bytes = call.subject
    if call.name in ("upper", "lower"):
        return _like(text, text.upper() if call.name == "upper" else text.lower())
    if type(text) is JoinedText:
        raise InexactError(f"the template applies `{call.name}` to a text that it has put together")
    return text.capitalize() if call.name == "capitalize" else _WORD.sub(lambda word: word[0].capitalize(), text)


def _strip(call: Call) -> bytes:
    if call.name == "strip":
        call.allow(2, ("chars",))
    characters = call.named("chars", 1)
    stripped = getattr(call.subject, call.name)(None if characters is UNDEFINED else as_text(characters))
    return _like(call.subject, stripped)


def _split(call: Call) -> Any:
    """With no separator it splits at each single space."""
    call.allow(3, ())
    if not (separator := as_text(call.optional(1, b" "))):
        raise EngineError(f"`{call.name}` with an empty separator")
    return getattr(as_text(call.subject), call.name)(separator, as_integer(call.optional(2, -1)))


def _replace(call: Call) -> bytes:
    old, new = call.at(1, "string"), call.at(2, "string")
    if as_integer(call.optional(3, -1)) > 0:
        raise EngineError("`replace` with a count", "replace with a count")
    text = bytes(call.subject)
    check_size(text.count(old) * len(new))
    return text.replace(old, new)


def _format(call: Call) -> bytes:
    first, *rest = literals = bytes(call.subject).split(b"{}")
    if any(b"{" in literal for literal in literals):
        raise EngineError("`format` with a placeholder other than `{}`", "arguments of format")
    filled = (piece for place, literal in enumerate(rest, 1) for piece in (as_text(call.at(place)), literal))
    return concatenate([first, *filled])


def _integer(call: Call) -> int:
    if call.named("base", 2) not in (UNDEFINED, 10):
        raise InexactError("the template reads a number in another base")
    found, default = _INTEGER.match(call.subject), call.named("default", 1)
    if found and -(2**31) <= int(found[0]) < 2**31:
        return int(found[0])
    return 0 if default is UNDEFINED else as_integer(default)


def _float(call: Call) -> Any:
    found, default = _FLOAT.match(call.subject), call.named("default", 1)
    if _OTHER_FLOAT.match(call.subject) or not (found or isinstance(default, int | float) or default is UNDEFINED):
        raise InexactError("the template reads a number that is not decimal")
    return exact(float(found[0] if found else default or 0))


def _indent(call: Call) -> bytes:
    """Empty lines at the start are dropped."""
    call.allow(4)
    width, first, blank = call.named("width", 1), bool(call.named("first", 2)), bool(call.named("blank", 3))
    text = bytes(call.subject)
    if type(width) is int and not 0 <= width < 1024:
        raise InexactError("the template indents by an unusual width")
    indent = b" " * width if type(width) is int else width if isinstance(width, bytes) else b"    "
    written: list[bytes] = []
    for line in text.removesuffix(b"\n").split(b"\n") if text else ():
        line = indent + line if ((line or blank) if written else first) else line
        written += [line] if line or written else []
    return b"\n".join(written) + (b"\n" + indent * blank) * text.endswith(b"\n")


TEXT_METHODS: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(("upper", "lower", "title", "capitalize"), _change_case),
    **dict.fromkeys(("strip", "lstrip", "rstrip"), _strip),
    **dict.fromkeys(("split", "rsplit"), _split),
    **dict.fromkeys(("startswith", "endswith"), lambda call: getattr(call.subject, call.name)(call.at(1, "string"))),
    "replace": _replace,
    "format": _format,
    "int": _integer,
    "float": _float,
    "indent": _indent,
    "safe": lambda call: call.subject,
}
