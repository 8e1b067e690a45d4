"""From a request in the form of OpenAI's API to the values that Ollama gives a template."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokcheck.runtimes.ollama.go.values import (
    JsonMap,
    JsonSlice,
    OneOrMany,
    Pointer,
    Slice,
    Struct,
    from_json,
    json_object,
)

_TYPESCRIPT = {
    **{name: name for name in ("string", "number", "boolean", "null")},
    "integer": "number",
    "array": "any[]",
    "object": "Record<string, any>",
}
_PROPERTY = "ToolProperty"


class RefusedError(Exception):
    """Ollama answers the request with an error, before it renders anything."""


@dataclass(frozen=True)
class Message:
    role: str
    content: str = ""
    thinking: str = ""
    calls: tuple[Struct, ...] = ()
    tool_name: str = ""
    call_id: str = ""
    has_picture: bool = False

    @property
    def value(self) -> Struct:
        fields = {
            "Role": self.role,
            "Content": self.content,
            "Thinking": self.thinking,
            "Images": Slice([Pointer('""')] if self.has_picture else []),
            "ToolCalls": Slice(self.calls),
            "ToolName": self.tool_name,
            "ToolCallID": self.call_id,
        }
        return Struct("*Message", fields)


def messages_of(sent: Sequence[Mapping[str, Any]]) -> list[Message]:
    """Each part of a message becomes a message of its own, and a picture becomes a numbered tag."""
    try:
        names = {call.get("id"): call["function"]["name"] for it in sent for call in it.get("tool_calls") or ()}
        messages = [message for it in sent for message in _split(it, names)]
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError):
        raise RefusedError("invalid message format") from None
    pictures = [place for place, message in enumerate(messages) if message.has_picture]
    for number, place in enumerate(pictures):
        messages[place] = replace(messages[place], content=f"[img-{number}]")
    return messages


def _split(sent: Mapping[str, Any], names: Mapping[str, str]) -> Iterator[Message]:
    role, content, call_id = sent["role"].lower(), sent.get("content"), _text(sent, "tool_call_id")
    whole = Message(
        role,
        # The native API calls it `thinking`, and the one for OpenAI's clients `reasoning`.
        thinking=_text(sent, "thinking") or _text(sent, "reasoning"),
        calls=tuple(map(_call, sent.get("tool_calls") or ())),
        tool_name=_text(sent, "name") or _text(sent, "tool_name") or names.get(call_id, "") if role == "tool" else "",
        call_id=call_id,
    )
    if not isinstance(content, list):
        if content is None and not whole.calls:
            raise RefusedError("a message has neither content nor tool calls")
        yield replace(whole, content=_text(sent, "content"))
        return
    for place, part in enumerate(content, 1):
        if part["type"] not in ("text", "image", "image_url"):
            raise ValueError
        base = whole if whole.calls and place == len(content) else Message(role)
        yield replace(base, content=_text(part, "text"), has_picture=part["type"] != "text")


def _text(holder: Mapping[str, Any], key: str) -> str:
    if not isinstance(value := holder.get(key) or "", str):
        raise TypeError
    return value


def _call(sent: Mapping[str, Any]) -> Struct:
    arguments = sent["function"].get("arguments") or {}
    arguments = JsonMap(from_json(json.loads(arguments) if isinstance(arguments, str) else arguments))
    function = {"Index": 0, "Name": _text(sent["function"], "name"), "Arguments": arguments}
    return Struct("ToolCall", {"ID": _text(sent, "id"), "Function": Struct("ToolCallFunction", function)})


def without_past_reasoning(messages: Sequence[Message]) -> list[Message]:
    """Cuts `<think>...</think>` from the answers before the last question."""
    last = max((place for place, message in enumerate(messages) if message.role == "user"), default=0)
    return [
        replace(message, content=message.content.partition("</think>")[2].lstrip())
        if place < last and message.role == "assistant" and message.content.lstrip().startswith("<think>")
        else message
        for place, message in enumerate(messages)
    ]


def collated(messages: Iterable[Message]) -> list[Message]:
    """Joins neighbours of one role, other than the results of tools."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].role == message.role != "tool":
            joined[-1] = replace(joined[-1], content=f"{joined[-1].content}\n\n{message.content}")
        else:
            joined.append(message)
    return joined


def tools_of(sent: Iterable[Mapping[str, Any]]) -> JsonSlice:
    """Ollama keeps only the parts of a schema for which it has a field."""
    try:
        return JsonSlice(map(_tool, sent))
    except (KeyError, TypeError, AttributeError, OverflowError):
        raise RefusedError("invalid tool format") from None


def _tagged(name: str, fields: dict[str, Any], optional: Iterable[str]) -> Struct:
    """`optional` are the fields that JSON leaves out when they are empty."""
    empty = [
        key for key in optional if fields[key] is None or (isinstance(fields[key], Slice | str) and not fields[key])
    ]
    tags = {key: "$defs" if key == "Defs" else key[0].lower() + key[1:] for key in fields if key not in empty}
    return Struct(name, fields, {tag: fields[key] for key, tag in tags.items()})


def _tool(sent: Mapping[str, Any]) -> Struct:
    function = sent["function"]
    schema = function.get("parameters") or {}
    properties = schema.get("properties")
    fields = {
        "Type": _text(schema, "type"),
        "Defs": from_json(schema.get("$defs")),
        "Items": from_json(schema.get("items")),
        "Required": Slice(schema.get("required") or ()),
        "Properties": JsonMap({name: _property(it) for name, it in (properties or {}).items()}),
    }
    parameters = _tagged("ToolParameters", fields, ("Defs", "Items", "Required"))
    if properties is None:
        parameters = replace(parameters, tagged={**(parameters.tagged or {}), "properties": None})
    described = {"Name": _text(function, "name"), "Description": _text(function, "description")}
    fields = {
        "Type": _text(sent, "type"),
        "Items": from_json(sent.get("items")),
        "Function": _tagged("ToolFunction", {**described, "Parameters": parameters}, ()),
    }
    return _tagged("Tool", fields, ("Items",))


def _property(sent: Mapping[str, Any]) -> Struct:
    kinds, inner = sent.get("type") or [], sent.get("properties")
    fields = {
        "AnyOf": Slice(map(_property, sent.get("anyOf") or ())),
        "Type": OneOrMany(map(str, [kinds] if isinstance(kinds, str) else kinds)),
        "Items": from_json(sent.get("items")),
        "Description": _text(sent, "description"),
        "Enum": Slice(from_json(sent.get("enum") or [])),
        "Properties": None if inner is None else Pointer(json_object({k: _property(it) for k, it in inner.items()})),
        "Required": Slice(sent.get("required") or ()),
    }
    found = _tagged(_PROPERTY, fields, fields)
    return replace(found, methods={"ToTypeScriptType": lambda: typescript_type(found)})


def typescript_type(value: Any) -> str:
    if not isinstance(value, Struct) or value.name != _PROPERTY:
        return "any"
    kinds = [*map(typescript_type, value.fields["AnyOf"])] or [
        _TYPESCRIPT.get(it, "any") for it in value.fields["Type"]
    ]
    return " | ".join(kinds) or "any"
