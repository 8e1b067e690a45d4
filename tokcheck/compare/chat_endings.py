"""How a template ends the assistant's turn."""

from __future__ import annotations

import re
from typing import NamedTuple

from tokcheck.compare.rule import UncheckedError
from tokcheck.compare.rules.chat.view import Chat
from tokcheck.runtimes.chat.conversations import ANSWER, FOLLOW_UP, QUESTION

_ENDER_NAME = re.compile(
    r"(?i)eo[st]|(im|assistant)_end|end.of.(turn|sentence|text)|turn.?end|turn\||^<\|end\|>$|^</s>$"
)


class Ending(NamedTuple):
    last: list[int]  # the markers after an answer that closes the conversation
    inner: list[int]  # the markers between an answer and the next question
    ender: int | None  # the one most likely meant to end the turn

    @property
    def stoppers(self) -> list[int]:
        """A stop on any of these ends the answer in time.

        Some formats close the text first and the turn next, some let the user's opener end it, and some have another
        ender for the last turn. An EOS that follows the usual ender only in the last turn comes too late.
        """
        own = [token_id for token_id in self.last if token_id not in self.inner]
        return [*self.inner, *([] if self.ender in self.inner else own), *self.last[:1]]


def ending_of(chat: Chat) -> Ending:
    if not any(ANSWER in chat.text(name) for name in ("answer", "turns")):
        raise UncheckedError("the chat template does not render an assistant's turn")
    last = chat.markers(chat.between("answer", ANSWER))
    inner = chat.markers(chat.between("turns", ANSWER, FOLLOW_UP))
    named = [token_id for token_id in last if _ENDER_NAME.search(chat.model.text_of(token_id))]
    is_known = not last and inner and _ENDER_NAME.search(chat.model.text_of(inner[0]))
    return Ending(last, inner, next(iter(inner if is_known else named or last), None))


def before_answer(chat: Chat, conversation: str) -> str:
    """What the model itself must write between the generation prompt and its answer."""
    prompt, lead = chat.between("question", QUESTION), chat.between(conversation, QUESTION, ANSWER)
    return lead[len(prompt) :] if lead.startswith(prompt) else ""
