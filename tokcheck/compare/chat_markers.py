"""Finds the markers of a template that do not reach the model as one token."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tokcheck.compare.markers import MARKER
from tokcheck.compare.rule import UncheckedError
from tokcheck.compare.rules.chat.view import Chat, chat_of
from tokcheck.runtimes.chat.conversations import CONVERSATIONS
from tokcheck.runtimes.chat.rendering import render
from tokcheck.runtimes.chat.templates import TOOL_TEMPLATE, sources
from tokcheck.runtimes.runtime import Loaded

# Also one that has lost its first or last bracket.
_CANDIDATE = re.compile(rf"<[|｜]\w{{2,48}}[|｜](?![>|｜])|{MARKER.pattern}|(?<![<\w|])\|\w{{2,48}}\|>")
# These hold markup of our own, or print our data as Python does.
_UNSUITED = ("past-reasoning", "parts")
_MOST_MARKERS = 64


class Broken(NamedTuple):
    chat: Chat
    text: str
    is_common: bool  # it occurs in plain conversations


def chats_of(model: Loaded) -> Iterator[Chat]:
    """The main template, and the one for tools."""
    if main := chat_of(model):
        yield main
        if main.name != TOOL_TEMPLATE and TOOL_TEMPLATE in sources(model):
            yield Chat(model, TOOL_TEMPLATE, render(model, TOOL_TEMPLATE))


def broken_markers(model: Loaded) -> Iterator[Broken]:
    for chat in chats_of(model):
        if not model.parses_specials:
            raise UncheckedError("the tokenizer does not say how special tokens are found in text")
        found: dict[str, bool] = {}
        for name, text in chat.rendered.texts.items():
            is_common = chat.name != TOOL_TEMPLATE and (CONVERSATIONS[name].is_common or name == "system")
            for marker in () if name in _UNSUITED else _broken_in(chat, text):
                found[marker] = found.get(marker, False) or is_common
        yield from (Broken(chat, *item) for item in list(found.items())[:_MOST_MARKERS])


def _broken_in(chat: Chat, text: str) -> Iterator[str]:
    tokens = Counter(map(chat.model.text_of, chat.ids(text)))
    for marker, written in Counter(_CANDIDATE.findall(text)).most_common(_MOST_MARKERS):
        # A token may hold more than the marker, such as a newline after it.
        if sum(times * token.count(marker) for token, times in tokens.items()) < written:
            yield marker
