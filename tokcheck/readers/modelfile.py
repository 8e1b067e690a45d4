"""The syntax of Ollama's Modelfile."""

from __future__ import annotations

import re

from tokcheck.model.errors import ReadError
from tokcheck.model.ollama import Command

_NAMES = "FROM|TEMPLATE|SYSTEM|PARAMETER|ADAPTER|DRAFT|LICENSE|MESSAGE|RENDERER|PARSER|REQUIRES"
_WITH_KEY = ("PARAMETER", "MESSAGE")
_BLANK = re.compile(r"\s*(?:#[^\n]*\s*)*")
_COMMAND = re.compile(rf"(?i)({_NAMES})[ \t]+")
_KEY = re.compile(r"(\w+)[ \t]+")
_BARE = re.compile(r"[^\n]*")
# A quoted value may hold quotes, and ends at the first that closes a line.
_CLOSING = {quotes: re.compile(rf"{quotes}[ \t]*(?=\n|\Z)") for quotes in ('"""', '"')}


def is_modelfile(start: str) -> bool:
    return _COMMAND.match(start, _skip_blank(start, 0)) is not None


def parse_modelfile(text: str, path: str) -> list[Command]:
    commands, position = [], _skip_blank(text, 0)
    while position < len(text):
        found = _COMMAND.match(text, position)
        key = _KEY.match(text, found.end()) if found and found[1].upper() in _WITH_KEY else None
        if found is None or (key is None and found[1].upper() in _WITH_KEY):
            raise _error(path, text, position, "is not a Modelfile command with its value")
        value, end = _value(text, (key or found).end(), path)
        commands.append(Command(found[1].upper(), value, key[1].lower() if key else ""))
        position = _skip_blank(text, end)
    return commands


def _value(text: str, start: int, path: str) -> tuple[str, int]:
    for quotes, closing in _CLOSING.items():
        if text.startswith(quotes, start):
            if (end := closing.search(text, start + len(quotes))) is None:
                raise _error(path, text, start, f"opens a value with {quotes} that is never closed")
            return text[start + len(quotes) : end.start()], end.end()
    line = _BARE.match(text, start)
    assert line
    return line[0].strip(), line.end()


def _skip_blank(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    assert blank
    return blank.end()


def _error(path: str, text: str, position: int, cause: str) -> ReadError:
    line = text.count("\n", 0, position) + 1
    return ReadError(path, f"line {line:,} {cause}")
