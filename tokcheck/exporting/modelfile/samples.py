"""The conversations from which a template's layout is read, and the means to cut their prompts apart."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tokcheck.exporting.modelfile.dates import SAMPLE_DAY
from tokcheck.exporting.modelfile.go_text import Pieces, pieces_of
from tokcheck.runtimes.chat.conversations import Conversation

SYSTEM, REASONING, PREAMBLE = "Zsystem text", "Zreasoning text", "Zpreamble text"
QUESTIONS = ("Zfirst question", "Zsecond question", "Zthird question")
ANSWERS = ("Zfirst answer", "Zsecond answer")
# The quotes show whether a template writes a result as it is, or as JSON.
RESULTS = ('Zfirst "result"', 'Zsecond "result"')
NAMES = ("zfirst_tool", "zsecond_tool")
ARGUMENTS = {"zkey": "zvalue"}
_PARAMETERS = {"type": "object", "properties": {"zkey": {"type": "string", "description": "Z."}}, "required": ["zkey"]}
TOOLS: tuple[dict[str, Any], ...] = tuple(
    {"type": "function", "function": {"name": name, "description": "Z.", "parameters": _PARAMETERS}} for name in NAMES
)


class NoLayoutError(Exception):
    """A prompt lacks a text at which it was to be cut."""


class Setup(NamedTuple):
    """What a request has besides its turns."""

    has_system: bool = False
    has_tools: bool = False

    def named(self, sample: str) -> str:
        return " ".join([sample, *(name for name, is_set in zip(self._fields, self, strict=True) if is_set)])


PLAIN, WITH_TOOLS = Setup(), Setup(has_tools=True)
SETUPS = (PLAIN, Setup(has_system=True), WITH_TOOLS, Setup(True, True))


def said(role: str, content: str, **more: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **more}


def turns(*texts: str) -> list[dict[str, Any]]:
    return [said("assistant" if place % 2 else "user", text) for place, text in enumerate(texts)]


def _calls(count: int, content: str = "") -> list[dict[str, Any]]:
    ids = [f"zcall000{number}" for number in range(count)]
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": ARGUMENTS}}
        for call_id, name in zip(ids, NAMES, strict=False)
    ]
    results = [said("tool", RESULTS[n], tool_call_id=ids[n], name=NAMES[n]) for n in range(count)]
    return [*turns(QUESTIONS[0]), said("assistant", content, tool_calls=calls), *results]


def _sample(
    name: str, messages: list[dict[str, Any]], setup: Setup = PLAIN, thinks: bool | None = None
) -> Conversation:
    return Conversation(
        setup.named(name),
        name,
        (said("system", SYSTEM), *messages) if setup.has_system else tuple(messages),
        add_generation_prompt=messages[-1]["role"] != "assistant",
        tools=TOOLS if setup.has_tools else (),
        template_arguments=None if thinks is None else {"enable_thinking": thinks, "thinking": thinks},
        now=SAMPLE_DAY,
    )


_LONG = turns(QUESTIONS[0], ANSWERS[0], QUESTIONS[1], ANSWERS[1], QUESTIONS[2])
SAMPLES = (
    *(_sample("short", _LONG[:1], setup) for setup in SETUPS),
    *(_sample("long", _LONG, setup) for setup in SETUPS),
    _sample("unprompted", _LONG[:1])._replace(add_generation_prompt=False),
    _sample("finished", _LONG[:2]),
    _sample("reasoned", [_LONG[0], said("assistant", ANSWERS[0], reasoning_content=REASONING, thinking=REASONING)]),
    _sample("thinking on", _LONG[:1], thinks=True),
    _sample("thinking off", _LONG[:1], thinks=False),
    _sample("one call", _calls(1), WITH_TOOLS),
    _sample("two calls", _calls(2), WITH_TOOLS),
    _sample("announced call", _calls(1, PREAMBLE), WITH_TOOLS),
)


class Samples:
    """The prompts that the template made of `SAMPLES`. A slot is a text that stands for a value of the request."""

    def __init__(self, prompts: Mapping[str, str], slots: Mapping[str, Pieces]) -> None:
        self.prompts, self.slots = prompts, dict(slots)

    def has(self, name: str, text: str = QUESTIONS[0]) -> bool:
        return text in self.prompts.get(name, "")

    def text_between(self, name: str, first: str | None, second: str | None) -> str:
        """None stands for the start of the prompt, or for its end."""
        text = self.prompts.get(name, "")
        if first is not None:
            _, found, text = text.partition(first)
            if not found:
                raise NoLayoutError
        if second is not None:
            text, found, _ = text.partition(second)
            if not found:
                raise NoLayoutError
        return text

    def between(self, name: str, first: str | None, second: str | None) -> Pieces:
        return self.pieces(self.text_between(name, first, second))

    def pieces(self, text: str) -> Pieces:
        return pieces_of(text, self.slots)


def json_objects(text: str) -> Iterator[tuple[int, int, Any]]:
    """The start, the end and the value of each JSON object in a text. One that holds others comes before them."""
    decoder = json.JSONDecoder()
    for start in (place for place, character in enumerate(text) if character == "{"):
        with suppress(ValueError, RecursionError):
            value, end = decoder.raw_decode(text, start)
            yield start, end, value


def span_of(value: Any, text: str) -> tuple[int, int]:
    """Where the text spells this value as JSON, with any spacing."""
    for start, end, found in json_objects(text):
        if found == value:
            return start, end
    raise NoLayoutError
