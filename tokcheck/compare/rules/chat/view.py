"""What the chat rules share: a model's main template, rendered and cut at the messages."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tokcheck.compare.rule import UncheckedError
from tokcheck.model.display import quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.ollama import RENDERER, TEMPLATE
from tokcheck.model.sequences import shared_length
from tokcheck.model.setting import Location
from tokcheck.model.vocab import WHOLE_KINDS
from tokcheck.readers.claims import DEFAULT_TEMPLATE
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.chat.conversations import ANSWER, FOLLOW_UP, QUESTION
from tokcheck.runtimes.chat.prompts import LONGEST_PROMPT, encode_rendering, render, render_each
from tokcheck.runtimes.chat.replies import ModelReply, ReplyKind, replies_in
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.runtime import TOOL_TEMPLATE, Model

_CONTEXT = 16
_ENDER_NAME = re.compile(
    r"(?i)eo[st]|(im|assistant)_end|end.of.(turn|sentence|text)|turn.?end|turn\||^<\|end\|>$|^</s>$"
)


def title(name: str) -> str:
    if name in (TEMPLATE, RENDERER):
        return f"the {name}"
    return "the chat template" if name == DEFAULT_TEMPLATE else f"the chat template {quote(name)}"


def location_of(model: Model, name: str) -> Location:
    return (model.templates or {})[name].location


def rendered_for_chat(model: Model) -> Iterator[tuple[str, Rendered]]:
    """Leaves out the templates for other tasks, such as retrieval."""
    names = (model.main_template, model.main_jinja_template, TOOL_TEMPLATE)
    return ((name, rendered) for name, rendered in render_each(model) if name in names)


class Chat(NamedTuple):
    model: Model
    name: str
    rendered: Rendered

    @property
    def location(self) -> Location:
        return location_of(self.model, self.name)

    @property
    def replies(self) -> dict[ReplyKind, ModelReply]:
        return replies_in(self.rendered)

    def text(self, conversation: str) -> str:
        """A finished conversation stands for what the model writes, so a server's patch to its end is left out."""
        return self.rendered.unpatched.get(conversation) or self.rendered.texts.get(conversation, "")

    def between(self, conversation: str, first: str, second: str | None = None) -> str:
        """What the template writes after the message `first`, up to `second` or else to the end."""
        rest = self.text(conversation).partition(first)[2]
        if second is None:
            return rest
        return rest.partition(second)[0] if second in rest else ""

    def ids(self, text: str) -> list[int]:
        return encode_rendering(self.model, text)

    def markers(self, text: str) -> list[int]:
        """The ids of the whole tokens and stop tokens in a text, leaving out white space."""
        vocab, stops = self.model.vocab, self.model.stops or {}
        known = filter(vocab.has, self.ids(text))
        return [i for i in known if vocab.meaning(i).strip() and (vocab.kinds[i] in WHOLE_KINDS or i in stops)]


def chat_of(model: Model, name: str | None = None) -> Chat | None:
    """None for a model that does not chat. Raises `UncheckedError` if its template gives nothing to judge."""
    name = name or model.main_template
    if name is None or not model.purpose.may_chat:
        return None
    chat = Chat(model, name, render(model, name))
    if reason := chat.rendered.unknown.get("question"):
        raise UncheckedError(f"the prompt of {model.chat.renderer_name} is not known: {reason}")
    if QUESTION not in chat.text("question"):
        raise UncheckedError("the chat template does not render a plain question")
    if any(len(text) > LONGEST_PROMPT for text in chat.rendered.texts.values()):
        raise UncheckedError("the chat template writes too much for a short conversation")
    return chat


def jinja_chat_of(model: Model) -> Chat | None:
    """The file's own template, even if the runtime lays another over it."""
    return chat_of(model, model.main_jinja_template) if model.main_jinja_template else None


def trained_chat_of(model: Model) -> Chat | None:
    """The template that best shows what the model itself writes: the file's own, if that ends answers with a token."""
    if model.overriding_template:
        with suppress(UncheckedError, UnsupportedError):
            if (own := jinja_chat_of(model)) and own.markers(own.between("answer", ANSWER)):
                return own
    return chat_of(model)


class Ending(NamedTuple):
    """The markers with which a template ends the assistant's turn."""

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


def takes_pictures(model: Model) -> bool:
    """Whether pictures reach the template. llama.cpp puts its own marker into the text instead."""
    config = model.artifact.document(CONFIG)
    return bool(config.get("vision_config"))


def excerpts(wanted: str, got: str, label: str = "reference") -> list[str]:
    """Two notes that show where two prompts part, one above the other."""
    start = max(shared_length(wanted[:LONGEST_PROMPT], got) - _CONTEXT, 0)
    lead = "..." if start else ""
    titles = f"{label}:", "here:".ljust(len(label) + 1)
    return [f"{title} {quote(lead + text[start:], 80)}" for title, text in zip(titles, (wanted, got), strict=True)]
