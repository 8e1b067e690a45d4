"""Which forms of a message a chat template writes properly."""

from __future__ import annotations

from typing import Literal, NamedTuple

from tokcheck.readers.examples import ChatExample
from tokcheck.runtimes.chat.conversations import ARGUMENTS_AS_TEXT, CONVERSATIONS, PIER, QUESTION
from tokcheck.training.preparing import Preparer

_TRIED = ("question", "parts", "tool-call", "tool-call-text", "tool-call-bare")


class Habits(NamedTuple):
    needs_text: bool  # it fails on content that is a list of parts, or prints the list
    needs_content: bool  # it fails on a tool call that has none
    arguments_as: Literal["object", "text"] | None  # None if it takes both forms of a call's arguments, or neither
    writes_calls: bool


def habits_of(preparer: Preparer) -> Habits:
    chats = [
        ChatExample(list(it.messages), tools=list(it.tools) or None) for it in map(CONVERSATIONS.get, _TRIED) if it
    ]
    plain, parts, as_object, as_text, bare = (it.text for it in preparer.prepare(chats))
    takes_object = PIER in as_object and repr({"pier": PIER}) not in as_object
    takes_text = PIER in as_text and ARGUMENTS_AS_TEXT.replace('"', '\\"') not in as_text
    return Habits(
        needs_text=QUESTION in plain and parts != plain,
        needs_content=bool(as_object) and not bare,
        arguments_as=None if takes_object == takes_text else "object" if takes_object else "text",
        writes_calls=takes_object or PIER in as_text,
    )
