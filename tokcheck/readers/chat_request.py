"""Reads a user's own conversation: a JSON list of messages, or a request in the form of the OpenAI API."""

from __future__ import annotations

from typing import Any, NamedTuple

from tokcheck.model import limits
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError
from tokcheck.readers.text import read_json

_FIELDS = {
    "tools": (list, "a list"),
    "add_generation_prompt": (bool, "true or false"),
    "chat_template_kwargs": (dict, "an object"),
}
# Each of these changes the prompt in a way that differs from server to server.
_UNSUPPORTED = {
    "continue_final_message": "",
    "documents": "; put it in `chat_template_kwargs`",
    "reasoning_effort": "; put it in `chat_template_kwargs`",
}


class ChatRequest(NamedTuple):
    messages: tuple[dict[str, Any], ...]
    tools: tuple[dict[str, Any], ...]
    add_generation_prompt: bool
    template_arguments: dict[str, Any]


def read_chat_request(blob: Blob) -> ChatRequest:
    """Unless the request says otherwise, a conversation that ends with the assistant's message is finished."""
    limits.refuse_above(limits.MAX_TEXT_BYTES, blob.size, "bytes", blob.name)
    document = read_json(blob).value
    request = document if isinstance(document, dict) else {"messages": document}
    if problem := _problem_with_messages(request.get("messages")) or _problem_with_options(request):
        raise ReadError(blob.name, problem)
    messages, prompts = request["messages"], request.get("add_generation_prompt")
    return ChatRequest(
        tuple(messages),
        tuple(request.get("tools") or ()),
        messages[-1]["role"] != "assistant" if prompts is None else prompts,
        request.get("chat_template_kwargs") or {},
    )


def _problem_with_messages(messages: Any) -> str | None:
    if not isinstance(messages, list):
        return "not a conversation: expected a list of messages, or an object with `messages`"
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            return f"message {number} is not an object with a `role`"
        if not isinstance(message.get("content"), str | list | None):
            return f"the `content` of message {number} is neither text nor a list of parts"
        if not isinstance(message.get("tool_calls"), list | None):
            return f"the `tool_calls` of message {number} are not a list"
        for key in ("content", "tool_calls"):
            if isinstance(message.get(key), list) and not all(isinstance(item, dict) for item in message[key]):
                return f"an item in the `{key}` of message {number} is not an object"
    return None if messages else "the conversation has no messages"


def _problem_with_options(request: dict[str, Any]) -> str | None:
    for key, (kind, description) in _FIELDS.items():
        if request.get(key) is not None and not isinstance(request[key], kind):
            return f"`{key}` is not {description}"
    if not all(isinstance(tool, dict) for tool in request.get("tools") or ()):
        return "an item in `tools` is not an object"
    return next((f"`{key}` is not supported{advice}" for key, advice in _UNSUPPORTED.items() if request.get(key)), None)
