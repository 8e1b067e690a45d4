"""What llama.cpp believes a template can take. It renders a few trial chats, and watches which values are touched."""

from __future__ import annotations

from typing import Any, NamedTuple

from tokcheck.runtimes.chat.results import TODAY
from tokcheck.runtimes.llamacpp.jinja.calls import Session
from tokcheck.runtimes.llamacpp.jinja.errors import EngineError, InexactError
from tokcheck.runtimes.llamacpp.jinja.interpreter import render
from tokcheck.runtimes.llamacpp.jinja.parser import Node
from tokcheck.runtimes.llamacpp.jinja.values import Distinct, from_json

Message = dict[str, Any]
STEPS = 20_000

# A template can tell these values from others, so they are llama.cpp's own.
_MARKER = "STRING_MARKER"
_USER = {"role": "user", "content": "User message"}
_PROPERTIES = {"arg": {"type": "string", "description": "Arg description"}}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": ["arg"]}
_FUNCTION = {"name": "tool1", "description": "Tool description", "parameters": _PARAMETERS}
_TOOL = {"name": "tool", "type": "function", "function": _FUNCTION}


class Capabilities(NamedTuple):
    takes_text: bool
    takes_parts: bool
    takes_system: bool
    takes_calls: bool
    takes_object_arguments: bool


class _Trial(NamedTuple):
    prompt: bytes | None
    messages: list[Any]
    session: Session

    def uses(self, *path: Any) -> set[str]:
        value: Any = self.messages
        try:
            for key in path:
                value = value[from_json(key)]
        except (LookupError, TypeError):
            raise InexactError("the template changes the messages with which llama.cpp tries it") from None
        return self.session.uses_of(value)

    @property
    def takes_content_for_list(self) -> bool:
        return not self.uses(0, "content").isdisjoint(("indexed", "selectattr"))


def capabilities_of(tree: list[Node]) -> Capabilities:
    text = _try(tree, [{"role": "user", "content": _MARKER}])
    takes_parts = text.takes_content_for_list
    takes_text = text.prompt is not None and (not takes_parts or _MARKER.encode() in text.prompt)
    if not takes_parts and "is string" in text.uses(0, "content"):
        parts = _try(tree, [{"role": "user", "content": [{"type": "text", "text": _MARKER}]}])
        takes_parts = parts.prompt is not None and parts.takes_content_for_list
    system = _try(tree, [{"role": "system", "content": "System message"}, _USER])
    return Capabilities(takes_text, takes_parts, bool(system.uses(0, "content")), *_about_calls(tree))


def _about_calls(tree: list[Node]) -> tuple[bool, bool]:
    trial = _try_call(tree, {"arg": "value"})
    takes_calls = trial.prompt is None or bool(trial.uses(1, "tool_calls"))
    if takes_calls and trial.prompt is not None and trial.uses(1, "tool_calls", 0, "function", "arguments", "arg"):
        return True, True
    trial = _try_call(tree, '{"arg": "value"}')
    return takes_calls and trial.prompt is not None and bool(trial.uses(1, "tool_calls")), False


def _try_call(tree: list[Node], arguments: Any) -> _Trial:
    call = {"id": "call00001", "type": "function", "function": {"name": "tool1", "arguments": arguments}}
    messages: list[Message] = [
        _USER,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Tool response", "tool_call_id": "call00001"},
        {"role": "assistant", "content": "The tool response was 'tool response'"},
        _USER,
    ]
    trial = _try(tree, messages, _TOOL)
    return _try(tree, with_empty_reasoning(messages), _TOOL) if trial.prompt is None else trial


def with_empty_reasoning(messages: list[Message]) -> list[Message]:
    return [
        {**it, "reasoning_content": it.get("reasoning_content", "")} if it["role"] == "assistant" else it
        for it in messages
    ]


def _try(tree: list[Node], messages: list[Message], *tools: Message) -> _Trial:
    given = {"messages": messages, "tools": tools, "bos_token": "", "eos_token": "", "add_generation_prompt": True}
    variables = {name: from_json(value, Distinct) for name, value in given.items()}
    session = Session(TODAY, STEPS, records_uses=True)
    try:
        prompt = render(tree, variables, session)
    except EngineError:
        prompt = None
    return _Trial(prompt, variables["messages"], session)
