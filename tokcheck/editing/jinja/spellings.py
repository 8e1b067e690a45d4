"""Writes what llama.cpp's Jinja lacks in a form that it runs, and that means the same in Python's."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress

from tokcheck.editing.jinja.source import Application, Splice, Tag, arguments_in, literal, tags_of

# By the name that the engine gives to what it lacks. `s` is the subject, and the numbers are the arguments.
METHODS = {
    "find": "({s}.split({0})[0] | length if {0} in {s} else -1)",
    "rfind": "({s}.rsplit({0}, 1)[0] | length if {0} in {s} else -1)",
    "count": "({s}.split({0}) | length - 1 if {s} is string else {s} | select('equalto', {0}) | list | length)",
    "partition": "([{s}.split({0}, 1)[0], {0}, {s}.split({0}, 1)[1]] if {0} in {s} else [{s}, '', ''])",
    "rpartition": "([{s}.rsplit({0}, 1)[0], {0}, {s}.rsplit({0}, 1)[1]] if {0} in {s} else ['', '', {s}])",
    "removeprefix": "({s}[{0} | length:] if {s}.startswith({0}) else {s})",
    "removesuffix": "({s}[:{s} | length - {0} | length] if {s}.endswith({0}) else {s})",
    "isspace": "({s} != '' and {s} | trim == '')",
    "join": "({0} | join({s}))",
    "replace with a count": "({s}.split({0}, {2}) | join({1}))",
}
# The engine has these for lists, and not for texts.
FILTERS = {"first": "{s}[0]", "last": "{s}[-1:]", "reverse": "{s}[::-1]"}
TESTS = {"test le": "({s} <= {0})"}
_FORMS = {".": METHODS, "|": FILTERS | {"replace with a count": METHODS["replace with a count"]}, "is": TESTS}
_PLAIN_VALUE = re.compile(r"""[\w.]+(?:\[[^\[\]]*\][\w.]*)*|'[^']*'|"[^"]*\"""")
_ESCAPE = re.compile(r"\\(?:u(\w{4})|U(\w{8})|x(\w\w)|N\{([^}]*)\}|.)", re.DOTALL)
_RAW = re.compile(r"\{%(-?)\s*raw\s*%\}(.*?)\{%\s*endraw\s*(-?)%\}", re.DOTALL)


def respelling(source: str, feature: str, line: int) -> Splice | None:
    """For one use of the feature. `line` tells which, where the engine fails on some uses and not on others."""
    if feature == "tag raw" and (raw := _RAW.search(source)):
        # Only a tag with `%` takes the line break after it.
        text = f"{{%{raw[1]} if true %}}{{{{ {literal(raw[2])} }}}}{{% endif {raw[3]}%}}"
        return Splice(*raw.span(), text)
    tags = (tag for tag in tags_of(source) if line in tag.lines or feature not in (*FILTERS, "join"))
    splices = [splice for tag in tags for splice in _splices(tag, feature)]
    return min(splices, key=lambda splice: splice.end - splice.start, default=None)  # the innermost comes first


def _splices(tag: Tag, feature: str) -> Iterator[Splice]:
    if feature in ("\\u", "\\"):
        strings = ((token, _ESCAPE.sub(_unescaped, token.text)) for token in tag.tokens if token.is_string)
        yield from (Splice(token.start, token.end, text) for token, text in strings if text != token.text)
    for use in tag.uses():
        if feature == _feature_of(use) and (text := _spelled(use, feature)):
            yield Splice(use.start, use.end, text)


def _feature_of(use: Application) -> str:
    if use.name == "replace" and len(use.arguments) == 3:
        return "replace with a count"
    if use.name in ("startswith", "endswith"):
        return f"arguments of {use.name}"
    return f"test {use.name}" if use.kind == "is" else use.name


def _spelled(use: Application, feature: str) -> str | None:
    subject, *arguments = (it if _PLAIN_VALUE.fullmatch(it) else f"({it})" for it in (use.subject, *use.arguments))
    if feature.startswith("arguments of"):
        choices = arguments_in(use.arguments[0]) if len(arguments) == 1 and use.arguments[0][0] == "(" else ()
        return f"({' or '.join(f'{subject}.{use.name}({choice})' for choice in choices)})" if choices else None
    form = _FORMS[use.kind].get(feature)
    if form is None or len(set(re.findall(r"\{\d\}", form))) != len(arguments):
        return None
    return form.format(*arguments, s=subject)


def _unescaped(found: re.Match[str]) -> str:
    """Python keeps the backslash of an escape that it does not know."""
    with suppress(KeyError, ValueError):
        if code := found[1] or found[2] or found[3]:
            return literal(chr(int(code, 16)))[1:-1].replace('"', '\\"')
        if found[4]:
            return unicodedata.lookup(found[4])
    return found[0] if found[0][1] in "\\'\"abfnrtv01234567\n" else "\\" + found[0]
