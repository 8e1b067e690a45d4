"""Finds the texts in one row of a data set: a document, a conversation, a prompt with its answers."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from tokcheck.model.display import listing, quote, shorten
from tokcheck.readers.rows import plain_name

# Each of these is a whole document. Other fields beside it are usually what it was made from.
_DOCUMENT_FIELDS = ("text", "content")
# A row with one of these is a training example, and all of its `_EXAMPLE_FIELDS` are read, in that order.
_OPENING_FIELDS = ("instruction", "input", "prompt", "messages", "conversations", "conversation", "chosen")
_EXAMPLE_FIELDS = ("system", "history", *_OPENING_FIELDS, "rejected", "completion", "response", "output")
TEXT_FIELDS = (*_DOCUMENT_FIELDS, *_OPENING_FIELDS)

# Where a message, or a part of its content, keeps text.
_MESSAGE_FIELDS = ("reasoning_content", "thinking", "content", "value", "parts", "text", "refusal")
_CALL_FIELDS = ("tool_calls", "function_call")
_MEDIA_TYPES = ("image", "audio", "video", "file", "document")


class UnknownRowError(Exception):
    """The row has a shape in which we cannot be sure to find all the text. The message says why."""


class MissingFieldError(UnknownRowError):
    """The row has none of the fields that were looked for."""


def texts_of(row: Any, field: str | None = None) -> list[str]:
    """The texts in reading order, from `field` alone if one is named. A row whose text is empty gives none."""
    try:
        texts = _texts_of_fields(row, field) if isinstance(row, Mapping) else list(_texts(row))
    except RecursionError:
        raise UnknownRowError("it is nested too deeply") from None
    if not texts:
        raise UnknownRowError("it holds no text")
    # JSON can spell half of a surrogate pair, which no tokenizer takes.
    return [text.encode("utf-8", "replace").decode() for text in texts if text]


def _texts_of_fields(row: Mapping[str, Any], field: str | None) -> list[str]:
    values = {plain_name(name): value for name, value in reversed(list(row.items()))}
    choices: list[tuple[str, ...]]
    if field:
        choices = [(plain_name(field),)]
    else:
        choices = [(name,) for name in _DOCUMENT_FIELDS]
        choices += [_EXAMPLE_FIELDS] if values.keys() & _OPENING_FIELDS else []
    if not any(values.keys() & names for names in choices):
        present = listing((shorten(name, 30) for name in row), 8)
        raise MissingFieldError(f"it has no field {field or 'text'!r}, only {present}")
    # A table that mixes kinds of rows leaves the columns of the other kinds empty.
    texts: list[str] = []
    for names in choices:
        texts += (text for name in names for text in _texts_of_value(values.get(name)))
        if any(texts):
            break
    return texts


def _texts_of_value(value: Any) -> Iterator[str]:
    """A number is text where it is a whole value, as in an answer of 42. A list of numbers is not."""
    return _texts(str(value) if isinstance(value, int | float) else value)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, Mapping):
        yield from _texts_of_message(value)
    elif value is not None:
        raise UnknownRowError(f"it has {quote(json.dumps(value), 20)} where text should be")


def _texts_of_message(message: Mapping[str, Any]) -> Iterator[str]:
    """A message, or one part of a message's content."""
    kind = str(message.get("type"))
    if kind == "tool_use":
        yield json.dumps(message.get("input"), ensure_ascii=False)
    elif message.keys() & {*_MESSAGE_FIELDS, *_CALL_FIELDS}:
        for name in _MESSAGE_FIELDS:
            yield from _texts_of_value(message.get(name))
        yield from (json.dumps(message[name], ensure_ascii=False) for name in _CALL_FIELDS if message.get(name))
    elif kind.removeprefix("input_").removesuffix("_url") not in _MEDIA_TYPES:
        present = listing((shorten(name, 30) for name in message), 8)
        raise UnknownRowError(f"a message in it has no field 'content' or 'text', only {present}")
