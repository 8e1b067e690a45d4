"""Cuts a template into tokens, and strips the white space around its tags."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tokcheck.knowledge.llamacpp_jinja import ESCAPES
from tokcheck.runtimes.llamacpp.jinja.errors import EngineError

_TAG = re.compile(rb"\{[%{#]")
_TOKEN = re.compile(
    rb"""\s*(?:(?P<symbol>\{[%{]-?|-?[%}]\}|[<>=!]=|\*\*|//|[-+~*/%=<>(){}\[\],.:|])|(?P<number>\d+(?:\.\d+)?)"""
    rb"""|(?P<name>\w+)|(?P<string>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(?P<end>\Z)|(?P<other>.))""",
    re.DOTALL,
)
_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|.)", re.DOTALL)
_BLANKS = b" \t\r\n"


class Lexeme(NamedTuple):
    kind: str  # "text", "comment", "number", "name", "string", "end", or a symbol such as "{%"
    text: bytes
    line: int


def tokenize(template: bytes) -> list[Lexeme]:
    source = template.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return list(_Lexer(source[:-1] if template.endswith(b"\n") else source).tokens())


class _Lexer:
    def __init__(self, source: bytes) -> None:
        self._source, self._place, self._line = source, 0, 1

    def tokens(self) -> Iterator[Lexeme]:
        while self._place < len(self._source):
            line = self._line
            if text := self._text():
                yield Lexeme("text", text, line)
            if self._source.startswith(b"{#", self._place):
                yield self._comment()
            else:
                yield from self._tag()
        yield Lexeme("end", b"", self._line)

    def _move_to(self, place: int) -> None:
        self._line += self._source.count(b"\n", self._place, place)
        self._place = place

    def _text(self) -> bytes:
        source, start = self._source, self._place
        found = _TAG.search(source, start)
        self._move_to(end := found.start() if found else len(source))
        text, closer, opener = source[start:end], source[start - 3 : start] if start > 3 else b"", source[end : end + 3]
        if opener.startswith((b"{%", b"{#")):
            kept = text.rstrip(b" \t\v\f")
            if start == 0 and len(kept) <= 1:  # the engine never looks at the first byte, and drops it whatever it is
                text = b""
            elif kept.endswith(b"\n"):
                text = kept
        if closer.endswith((b"%}", b"#}")):
            text = text.removeprefix(b"\n")
        if closer.startswith(b"-"):
            text = text.lstrip(_BLANKS)
        return text.rstrip(_BLANKS) if opener.endswith(b"-") else text

    def _comment(self) -> Lexeme:
        end = self._source.find(b"#}", self._place + 2)
        if end < 0:
            raise EngineError("a comment that is never closed", line=self._line)
        self._move_to(end + 2)
        return Lexeme("comment", b"", self._line)

    def _tag(self) -> Iterator[Lexeme]:
        open_braces = 0
        while (found := _TOKEN.match(self._source, self._place)) and (kind := found.lastgroup or "end") != "end":
            self._move_to(found.start(kind))
            text, line = found[kind], self._line
            if kind == "other":
                raise EngineError(f"the character `{text.decode(errors='surrogateescape')}` in a tag", line=line)
            text = b"}" if text == b"}}" and open_braces else text
            self._move_to(self._place + len(text))
            if kind == "symbol":
                kind = (text.strip(b"-") or text).decode()
            open_braces = 0 if kind == "{{" else open_braces + (kind == "{") - (kind == "}")
            if kind in ("{{", "{%") and self._source.startswith(b"-", self._place):
                self._place += 1
            yield Lexeme(kind, _unescaped(text[1:-1], line) if kind == "string" else text, line)
            if kind in ("}}", "%}"):
                return
        self._move_to(len(self._source))


def _unescaped(text: bytes, line: int) -> bytes:
    def meaning(found: re.Match[bytes]) -> bytes:
        name = found[1].decode(errors="surrogateescape")
        if len(name) == 1 and name not in ESCAPES:
            raise EngineError(f"the escape `\\{name}`", "\\u" if name in "uUN" else "\\", line)
        return (ESCAPES[name] if name in ESCAPES else chr(int(name[1:], 16))).encode()

    return _ESCAPE.sub(meaning, text)
