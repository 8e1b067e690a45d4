"""Finds tags and expressions in a template's text. Jinja's own lexer tells only the line that a token is on."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

_OPENING = re.compile(r"\{#.*?(?:#\}|\Z)|\{%[-+]?\s*raw\s*-?%\}.*?(?:endraw|\Z)|(\{[{%][-+]?)", re.DOTALL)
_CLOSING = re.compile(r"\s*([-+]?%\}|-?\}\})")
_TOKEN = re.compile(r"""\s*('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\w+|[=!<>]=|\S)""", re.DOTALL)
_KEYWORDS = frozenset(("and", "or", "not", "in", "is", "if", "elif", "else", "set", "for"))
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")


class Splice(NamedTuple):
    """Puts a text in place of the characters from `start` to `end`."""

    start: int
    end: int
    text: str = ""


def spliced(source: str, splices: Iterable[Splice]) -> str:
    """The splices must not overlap."""
    for start, end, text in sorted(splices, reverse=True):
        source = source[:start] + text + source[end:]
    return source


class TagToken(NamedTuple):
    text: str
    start: int
    end: int

    @property
    def is_string(self) -> bool:
        return len(self.text) > 1 and self.text[0] in "'\""

    @property
    def ends_value(self) -> bool:
        is_word = self.text.replace("_", "a").isalnum() and self.text not in _KEYWORDS
        return is_word or self.is_string or self.text in _CLOSERS


class Application(NamedTuple):
    """A method that is called, or a filter or a test that is applied. The texts are Jinja source."""

    kind: str  # ".", "|" or "is"
    name: str
    subject: str
    arguments: tuple[str, ...]
    start: int
    end: int


class Tag:
    """One `{{ }}` or `{% %}`."""

    def __init__(self, source: str, opening: TagToken, tokens: list[TagToken], closing: TagToken) -> None:
        self._source, self.opening, self.tokens, self.closing = source, opening, tokens, closing
        self.start, self.end = opening.start, closing.end
        self.words = [token.text for token in tokens]
        self._partners: dict[int, int] = {}  # of each bracket, by their places among the tokens
        opened: list[int] = []
        for place, word in enumerate(self.words):
            if word in _OPENERS:
                opened.append(place)
            elif word in _CLOSERS and opened:
                partner = opened.pop()
                self._partners |= {place: partner, partner: place}

    @property
    def statement(self) -> str:
        """Such as `for`. It is empty for a tag that writes a value."""
        return self.words[0] if self.opening.text.startswith("{%") and self.words else ""

    @property
    def lines(self) -> range:
        first = self._source.count("\n", 0, self.start) + 1
        return range(first, first + self._source.count("\n", self.start, self.end) + 1)

    def text_of(self, first: int, last: int) -> str:
        return self._source[self.tokens[first].start : self.tokens[last].end]

    def start_of_value(self, last: int) -> int:
        """The place at which a value such as `a.b[0].c()` starts, given that of its last token."""
        place = last
        while True:
            place = self._partners.get(place, place) if self.words[place] in _CLOSERS else place
            if place > 0 and self.words[place] in ("(", "[") and self.tokens[place - 1].ends_value:
                place -= 1
            elif place > 1 and self.words[place - 1] == ".":
                place -= 2
            else:
                return place

    def uses(self) -> Iterator[Application]:
        for place, (kind, name) in enumerate(pairwise(self.words)):
            is_called = self.words[place + 2 : place + 3] == ["("] and place + 2 in self._partners
            if place == 0 or kind not in (".", "|", "is") or (kind == "." and not is_called):
                continue
            first = self.start_of_value(place - 1)
            while kind != "." and first > 1 and self.words[first - 1] == "|":
                first = self.start_of_value(first - 2)
            last = self._partners[place + 2] if is_called else place + 1
            arguments = self._arguments(place + 2) if is_called else ()
            subject = self.text_of(first, place - 1)
            yield Application(kind, name, subject, arguments, self.tokens[first].start, self.tokens[last].end)

    def _arguments(self, opening: int) -> tuple[str, ...]:
        edges, place = [opening], opening + 1
        while place < self._partners[opening]:
            edges += [place] if self.words[place] == "," else []
            place = max(self._partners.get(place, place), place) + 1
        return tuple(self.text_of(left + 1, right - 1) for left, right in pairwise([*edges, place]) if right - left > 1)


def tags_of(source: str) -> Iterator[Tag]:
    """It stops at a tag that is not closed."""
    position = 0
    while found := _OPENING.search(source, position):
        position = found.end()
        if not found[1]:
            continue  # a comment, or raw text
        tokens: list[TagToken] = []
        depth = 0
        while depth > 0 or not (closing := _CLOSING.match(source, position)):
            if (token := _TOKEN.match(source, position)) is None:
                return
            tokens.append(TagToken(token[1], *token.span(1)))
            depth += (token[1] in _OPENERS) - (token[1] in _CLOSERS)
            position = token.end()
        position = closing.end()
        yield Tag(source, TagToken(found[1], *found.span()), tokens, TagToken(closing[1], *closing.span(1)))


def arguments_in(listed: str) -> tuple[str, ...]:
    """The items of a tuple that is written out, as in `('a', 'b')`."""
    uses = (use for tag in tags_of(f"{{{{ x | f{listed} }}}}") for use in tag.uses() if use.name == "f")
    return next((use.arguments for use in uses), ())


def literal(text: str) -> str:
    """A string that both Python's Jinja and llama.cpp's read as this text."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n").replace("\r", "\\r") + "'"
