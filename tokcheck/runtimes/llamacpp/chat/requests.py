"""How llama-server rewrites a request's messages and tools before any template sees them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NoReturn

from tokcheck.runtimes.llamacpp.chat.capabilities import Capabilities, Message
from tokcheck.runtimes.llamacpp.jinja.errors import InexactError, RaisedError

_MEDIA = ("image", "image_url", "input_audio", "input_video", "video_url")
_PART_FIELDS = {"text": "text", "tool_reference": "name"}
_SPACE = " \t\n\r\v\f"
# StepFun's templates are known by this sentence.
_WANTS_TRIMMING = "You have access to the following functions in JSONSchema format"


def _refuse(reason: str) -> NoReturn:
    raise RaisedError(f"llama-server refuses the request: {reason}")


def _field(owner: Any, key: str, default: str | None = None) -> str:
    value = owner.get(key, default) if isinstance(owner, dict) else None
    return value if isinstance(value, str) else _refuse(f"`{key}` is missing or is not text")


def _function_of(item: Message) -> Message:
    function = item.get("function")
    if item.get("type") != "function" or not isinstance(function, dict):
        _refuse("a tool or a call is not of the type `function`")
    return function


def prepare_tools(tools: Sequence[Message]) -> list[Message]:
    prepared = []
    for tool in tools:
        given = _function_of(tool)
        function: Message = {"name": _field(given, "name"), "description": _field(given, "description", "")}
        function["parameters"] = given.get("parameters", {})
        if given.get("defer_loading", tool.get("defer_loading")):
            function["defer_loading"] = True
        prepared.append({"type": "function", "function": function})
    return prepared


def prepare_messages(given: Sequence[Message], source: str, can: Capabilities) -> list[Message]:
    trimmed = _SPACE if _WANTS_TRIMMING in source else ""
    messages = with_content_as_wanted([_message(it, trimmed, can) for it in given], can)
    if "<|channel|>" not in source:
        messages = [{**it, "role": "system"} if it["role"] == "developer" else it for it in messages]
    if can.takes_system or not messages or messages[0]["role"] != "system":
        return messages
    system, *rest = messages
    if rest and not (isinstance(system["content"], str) and isinstance(rest[0]["content"], str)):
        _refuse("the template has no system role, and a system message cannot be merged with parts")
    return [{**rest[0], "content": f"{system['content']}\n{rest[0]['content']}"}, *rest[1:]] if rest else []


def _message(given: Message, trimmed: str, can: Capabilities) -> Message:
    """Only the fields of the OpenAI API survive, in a fixed order, and content is never null."""
    if "content" not in given and not (given["role"] == "assistant" and "tool_calls" in given):
        _refuse("a message has no `content`")
    content = given.get("content") or ""
    message = {
        "role": given["role"],
        "content": content.strip(trimmed) if isinstance(content, str) else [_part(it, trimmed) for it in content],
    }
    optional = {
        "reasoning_content": _field(given, "reasoning_content", "").strip(trimmed),
        "name": _field(given, "name", ""),
        "tool_call_id": _field(given, "tool_call_id", ""),
        "tool_calls": [_call(call, can) for call in given.get("tool_calls") or ()],
    }
    return message | {key: value for key, value in optional.items() if value}


def _part(part: Message, trimmed: str) -> Message:
    kind = _field(part, "type")
    if kind in _MEDIA:
        raise InexactError("a picture or a sound is replaced by what the model's projector makes of it")
    key = _PART_FIELDS.get(kind) or _refuse(f"it knows no part of the type `{kind}`")
    return {"type": kind, key: _field(part, key).strip(trimmed if kind == "text" else "")}


def _call(given: Message, can: Capabilities) -> Message:
    function = _function_of(given)
    arguments = function["arguments"] if "arguments" in function else _refuse("a call has no `arguments`")
    if can.takes_object_arguments and isinstance(arguments, str):
        try:
            arguments = json.loads(arguments, parse_constant=int)  # `int` refuses NaN, as strict JSON does
        except ValueError:
            _refuse("a call's `arguments` are not JSON")
    elif not can.takes_object_arguments and not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
    call = {"type": "function", "function": {"name": _field(function, "name"), "arguments": arguments}}
    return call | {"id": given["id"]} if _field(given, "id", "") else call


def with_content_as_wanted(messages: list[Message], can: Capabilities) -> list[Message]:
    """Turns text into parts, or parts into text, for a template that takes only one of the two."""

    def wanted(content: Any) -> Any:
        if can.takes_parts and isinstance(content, str):
            return [{"type": "text", "text": content}]
        return text_of(content) if can.takes_text and isinstance(content, list) else content

    if can.takes_text == can.takes_parts:
        return messages
    return [{**it, "content": wanted(it["content"])} for it in messages]


def text_of(content: str | list[Message]) -> str:
    if isinstance(content, str):
        return content
    text = ""
    for part in content:
        text += ("\n" if text else "") + part["text"] if part["type"] == "text" else ""
    return text
