"""llama-server with its default options, from its start to a request's prompt. It runs in the template process."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import Any

from tokcheck.model.display import shorten
from tokcheck.runtimes.chat.conversations import Conversation
from tokcheck.runtimes.chat.results import TODAY, Construct, Rendered, RenderFailure
from tokcheck.runtimes.llamacpp.chat.capabilities import STEPS, Message, capabilities_of
from tokcheck.runtimes.llamacpp.chat.handlers import MESSAGE_REWRITES, handler_for, patched_prompt
from tokcheck.runtimes.llamacpp.chat.requests import prepare_messages, prepare_tools, text_of, with_content_as_wanted
from tokcheck.runtimes.llamacpp.chat.thinking import finds_reasoning
from tokcheck.runtimes.llamacpp.jinja.calls import Session
from tokcheck.runtimes.llamacpp.jinja.errors import EngineError, InexactError, RaisedError
from tokcheck.runtimes.llamacpp.jinja.gaps import gaps_in
from tokcheck.runtimes.llamacpp.jinja.interpreter import render
from tokcheck.runtimes.llamacpp.jinja.parser import parse
from tokcheck.runtimes.llamacpp.jinja.values import from_json

# The server exits if the main template fails on this.
_TRIAL = Conversation("", "", ({"role": "user", "content": "test"},), template_arguments={"preserve_reasoning": None})
# llama.cpp takes this check out of gpt-oss's template.
_HARMONY_CHECK = (
    '{%- if "<|channel|>analysis<|message|>" in message.content or "<|channel|>final<|message|>" in message.content %}'
)
_BEYOND_US = (InexactError, RecursionError, MemoryError, UnicodeError)
_LONGEST_MESSAGE = 200
_MOST_GAPS = 16


class _Template:
    def __init__(self, source: str, bos: str, eos: str) -> None:
        self._source, self._ends = source, {"bos_token": bos, "eos_token": eos}
        self._tree = parse(source.encode(errors="surrogateescape"))
        self.gaps = tuple(dict.fromkeys(map(_construct, gaps_in(self._tree))))[:_MOST_GAPS]
        self._can, self._handler = capabilities_of(self._tree), handler_for(source)
        # Most forms of a tool call are the same once the server has rewritten them.
        self._prompts: dict[str, tuple[bytes, set[str]]] = {}
        # The built-in functions that the last call of `prompt` needed.
        self.features: set[str] = set()

    def supports_thinking(self) -> bool:
        if self._handler:
            thinks = self._handler.thinks
            return thinks if isinstance(thinks, bool) else thinks in self._source

        def attempt(messages: list[Message], variables: dict[str, Any]) -> bytes | None:
            with suppress(EngineError):
                return self._render({"messages": with_content_as_wanted(messages, self._can), **variables}, TODAY)
            return None

        return finds_reasoning(self._source, attempt, self._can.takes_calls)

    def prompt(self, conversation: Conversation, thinks: bool) -> tuple[str, str]:
        """What the template writes, and what the server makes of that. Both still have their BOS."""
        now, handler, prompts = conversation.now or TODAY, self._handler, conversation.add_generation_prompt
        variables, self.features = _variables(conversation, thinks, now), set()
        messages = prepare_messages(conversation.messages, self._source, self._can)
        if (bos := self._ends["bos_token"]) and messages and text_of(messages[0]["content"]).startswith(bos):
            raise InexactError(
                "the first message starts with the BOS token, which is cut only from the template's text"
            )
        if handler and handler.rewrites:
            messages = MESSAGE_REWRITES[handler.name](messages, self._source, variables)
        unprompted = {"messages": messages, **variables}
        wanted, other = (unprompted | {"add_generation_prompt": True}, unprompted)[:: 1 if prompts else -1]
        written = self._render(wanted, now).decode(errors="surrogateescape")
        if "add_generation_prompt" in self._source and (handler is None or handler.renders_twice):
            self._render(other, now)
        return written, patched_prompt(handler, written, messages, prompts) if handler else written

    def _render(self, variables: dict[str, Any], now: datetime) -> bytes:
        used = {name: value for name, value in (variables | self._ends).items() if name in self._source}
        if (key := repr((used, now))) not in self._prompts:
            values = {name: from_json(value) for name, value in used.items()}
            session = Session(now, STEPS + 20 * len(key))
            self._prompts[key] = render(self._tree, values, session), session.features
        written, features = self._prompts[key]
        self.features |= features
        return written


def _variables(conversation: Conversation, thinks: bool, now: datetime) -> dict[str, Any]:
    given: dict[str, Any] = {"enable_thinking": thinks, "preserve_reasoning": True}
    given |= {"datetime": now.strftime("%b %d %Y"), "date_string": now.strftime("%d %b %Y")}
    given |= {"tools": prepare_tools(conversation.tools)} if conversation.tools else {}
    given |= conversation.template_arguments or {}
    if isinstance(given["enable_thinking"], str):
        raise RaisedError("llama-server refuses the request: `enable_thinking` is text")
    implied: dict[str, Any] = {}
    if isinstance(keeps := given["preserve_reasoning"], bool):
        implied = dict.fromkeys(("clear_thinking", "truncate_history_thinking", "drop_thinking"), not keeps)
        implied["preserve_thinking"] = keeps
    if isinstance(given.get("reasoning_effort"), str):
        implied["reasoning_strength"] = given["reasoning_effort"]
    return implied | given


class ImitatedServer:
    def __init__(self) -> None:
        self._load = lru_cache(4)(_Template)

    def render(
        self, source: str, main: str, ends: Mapping[str, str], conversations: Sequence[Conversation]
    ) -> Rendered:
        """`main` is the template for requests without tools. It decides `enable_thinking` for the other as well."""
        started = time.process_time()
        try:
            rendered = self._render(source, main, ends, conversations)
        except _BEYOND_US as error:
            rendered = Rendered(unknown={it.name: _reason(error) for it in conversations})
        return replace(rendered, seconds=time.process_time() - started)

    def _render(
        self, source: str, main: str, ends: Mapping[str, str], conversations: Sequence[Conversation]
    ) -> Rendered:
        def load(text: str) -> _Template:
            text = text.replace(_HARMONY_CHECK, "{%- if false %}") if text == main else text
            return self._load(text, ends.get("bos_token", ""), ends.get("eos_token", ""))

        try:
            template = load(source)
            if source == main:
                template.prompt(_TRIAL, thinks=True)
        except EngineError as error:
            return Rendered(fatal=_failure(error))
        try:
            thinks = "enable_thinking" in source and load(main).supports_thinking()
        except EngineError:
            raise InexactError("the server does not start, because of its main template") from None
        return _render_each(template, conversations, thinks)


def _render_each(template: _Template, conversations: Sequence[Conversation], thinks: bool) -> Rendered:
    texts, unpatched, failures, unknown, features = {}, {}, {}, {}, {}
    for conversation in conversations:
        name = conversation.name
        try:
            written, texts[name] = template.prompt(conversation, thinks)
        except EngineError as error:
            failures[name] = _failure(error)
        except _BEYOND_US as error:
            unknown[name] = _reason(error)
        else:
            features[name] = frozenset(template.features)
            if written != texts[name] and not conversation.add_generation_prompt:
                unpatched[name] = written
    return Rendered(texts, failures, unknown=unknown, unpatched=unpatched, gaps=template.gaps, features=features)


def _construct(error: EngineError) -> Construct:
    return Construct(error.line, shorten(str(error), _LONGEST_MESSAGE), error.feature)


def _failure(error: EngineError) -> RenderFailure:
    construct = _construct(error)
    if isinstance(error, RaisedError):
        return RenderFailure("declined", construct.description)
    return RenderFailure("crashed", f"line {error.line}: llama.cpp cannot run {construct.description}", construct)


def _reason(error: BaseException) -> str:
    if isinstance(error, UnicodeError):
        return "a text is not valid Unicode"
    return str(error) if isinstance(error, InexactError) else "the template nests too deeply or needs too much memory"
