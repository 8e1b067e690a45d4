"""Tells what one row of a training set is: a text, a conversation, a prompt with its answers, or ready ids.

Where a row fits several shapes, the choice is that of TRL's trainers.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from tokcheck.model.display import listing, shorten
from tokcheck.readers.row_texts import TEXT_FIELDS, UnknownRowError
from tokcheck.readers.rows import plain_name

Message = dict[str, Any]
IGNORED_LABEL = -100
COLUMNS = (*TEXT_FIELDS, "input_ids", "question")
_CHAT_FIELDS = ("messages", "conversations", "conversation")
_ANSWER_FIELDS = ("completion", "response", "output", "answer")
# Axolotl, LLaMA-Factory and Unsloth give ShareGPT's speakers these roles. TRL leaves their names as they are.
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}


class Text(NamedTuple):
    text: str
    prompt_length: int | None = None  # in characters, if the text is a prompt followed by its answer


class ChatExample(NamedTuple):
    messages: list[Message]
    prompt_length: int | None = None  # in messages
    tools: list[Any] | None = None
    template_arguments: Mapping[str, Any] | None = None
    has_renamed_roles: bool = False


class Encoded(NamedTuple):
    ids: list[int]
    labels: list[int] | None  # None if the row leaves masking to the trainer
    attention: list[int] | None


Example = Text | ChatExample | Encoded


class Shaped(NamedTuple):
    shape: str
    examples: tuple[Example, ...]  # two for a preference pair


def shape_row(value: Any, text_field: str | None = None, can_chat: bool = True) -> Shaped:
    """Raises `UnknownRowError`. An Alpaca row becomes a conversation if the model `can_chat`."""
    if isinstance(value, str):
        return Shaped("text", (Text(value),))
    if isinstance(value, list):
        value = {"messages": value}
    if not isinstance(value, Mapping):
        raise UnknownRowError("it is neither an object nor a text")
    # A table that mixes kinds of rows leaves the columns of the other kinds empty.
    row = {plain_name(name): cell for name, cell in reversed(list(value.items())) if cell is not None}
    filled = {name for name, cell in row.items() if cell != ""}
    if text_field:
        if (name := plain_name(text_field)) not in row:
            raise UnknownRowError(f"it has no field {text_field!r}, only {_names(value)}")
        return _whole(row, name) if isinstance(row[name], list) else Shaped("text", (Text(_text(row, name)),))
    answer = next((name for names in (filled, row) for name in _ANSWER_FIELDS if name in names), None)
    if "input_ids" in filled:
        return Shaped("input_ids", (_encoded(row),))
    if {"chosen", "rejected"} <= filled:
        return Shaped("preference", _preference(row))
    if answer and ("prompt" in filled or ("prompt" in row and "completion" in filled)):
        return Shaped("prompt and completion", (_answered(row, _parsed(row["prompt"]), _parsed(row[answer])),))
    if chat_field := next((name for name in _CHAT_FIELDS if name in filled), None):
        return _whole(row, chat_field)
    if filled & {"instruction", "question"} and answer and "text" not in filled:
        return Shaped("Alpaca", (_alpaca(row, answer, can_chat),))
    if text_name := next((name for name in ("text", "content") if name in row), None):
        return Shaped("text", (Text(_text(row, text_name)),))
    filled_names = [name for name in value if plain_name(name) in filled]
    raise UnknownRowError(
        f"it has no text, messages, prompt with completion or input_ids; it fills {_names(filled_names)}"
    )


def chats_in(value: Any, field: str | None = None) -> tuple[ChatExample, ...]:
    """The conversations of a row that is written as messages."""
    with suppress(UnknownRowError):
        return tuple(it for it in shape_row(value, field, can_chat=False).examples if isinstance(it, ChatExample))
    return ()


def texts_in(content: Any) -> list[str]:
    """The text of a message's content, which may be a list of parts."""
    parts = content if isinstance(content, list) else [content]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return [text for text in texts if isinstance(text, str)]


def _names(row: Iterable[str]) -> str:
    return listing((shorten(name, 30) for name in row), 8)


def _text(row: Mapping[str, Any], name: str) -> str:
    if not isinstance(cell := row.get(name, ""), str | int | float):
        raise UnknownRowError(f"its {name!r} is not a text")
    return str(cell)


def _parsed(cell: Any, opening: str | tuple[str, ...] = ('[{"', "[{ ")) -> Any:
    """A cell of a CSV file holds a list as JSON."""
    if isinstance(cell, str) and cell.startswith(opening):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _whole(row: Mapping[str, Any], name: str) -> Shaped:
    return Shaped("ShareGPT" if name == "conversations" else "messages", (_chat(row, _parsed(row[name], "[")),))


def _chat(row: Mapping[str, Any], stored: Any, prompt_length: int | None = None) -> ChatExample:
    if not stored or not isinstance(stored, list) or not all(isinstance(message, dict) for message in stored):
        raise UnknownRowError("its conversation is not a list of messages")
    messages = [message if "role" in message else _from_sharegpt(message) for message in stored]
    for message in messages:
        if not isinstance(message["role"], str):
            raise UnknownRowError("a message in it has a role that is not a text")
    tools, arguments = _parsed(row.get("tools"), "["), _parsed(row.get("chat_template_kwargs"), "{")
    return ChatExample(
        messages,
        prompt_length,
        tools if tools and isinstance(tools, list) else None,
        arguments if isinstance(arguments, dict) else None,
        any(str(message.get("from")) in _SHAREGPT_ROLES for message in stored),
    )


def _from_sharegpt(message: Message) -> Message:
    if "from" not in message:
        raise UnknownRowError(f"a message in it has no field 'role' or 'from', only {_names(message)}")
    renamed = {{"from": "role", "value": "content"}.get(name, name): cell for name, cell in message.items()}
    return renamed | {"role": _SHAREGPT_ROLES.get(str(renamed["role"]), renamed["role"])}


def _answered(row: Mapping[str, Any], prompt: Any, answer: Any) -> Example:
    if isinstance(prompt, list) and isinstance(answer, list):
        return _chat(row, prompt + answer, len(prompt))
    if isinstance(prompt, str) and isinstance(answer, str):
        return Text(prompt + answer, len(prompt))
    raise UnknownRowError("its prompt and its answer are not both texts or both lists of messages")


def _preference(row: Mapping[str, Any]) -> tuple[Example, ...]:
    prompt, answers = _parsed(row.get("prompt")), [_parsed(row[name]) for name in ("chosen", "rejected")]
    if type(answers[0]) is not type(answers[1]) or not isinstance(answers[0], str | list):
        raise UnknownRowError("its chosen and rejected answers are not both texts or both lists of messages")
    # Many sets repeat the question as a text beside two whole conversations.
    if not prompt or (isinstance(prompt, str) and isinstance(answers[0], list)):
        prompt = _shared_start(*answers)
        answers = [answer[len(prompt) :] for answer in answers]
    return tuple(_answered(row, prompt, answer) for answer in answers)


def _shared_start(chosen: Any, rejected: Any) -> Any:
    """The prompt of two whole examples. A space before the answers belongs to them."""
    last = max(min(len(chosen), len(rejected)) - 1, 0)
    shared = chosen[: next((place for place in range(last) if chosen[place] != rejected[place]), last)]
    return shared.removesuffix(" ") if isinstance(shared, str) else shared


def _alpaca(row: Mapping[str, Any], answer_field: str, can_chat: bool) -> Example:
    question = "\n\n".join(filter(None, (_text(row, name) for name in ("instruction", "question", "input"))))
    system, answer = _text(row, "system"), _text(row, answer_field)
    if not can_chat:
        prompt = "".join(f"{part}\n\n" for part in (system, question) if part)
        return Text(prompt + answer)
    history = _parsed(row.get("history") or [], "[")
    if not isinstance(history, list) or not all(isinstance(turn, list) and len(turn) == 2 for turn in history):
        raise UnknownRowError("its history is not a list of questions with their answers")
    messages = [{"role": "system", "content": system}] if system else []
    for asked, answered in (*history, (question, answer)):
        messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]
    return ChatExample(messages)


def _encoded(row: Mapping[str, Any]) -> Encoded:
    names = ("input_ids", "labels", "attention_mask", "completion_mask", "assistant_masks")
    columns = {name: _parsed(row[name], "[") for name in names if row.get(name, "") != ""}
    ids = columns["input_ids"]
    for name, column in columns.items():
        if not isinstance(column, list) or not {int, bool}.issuperset(map(type, column)):
            raise UnknownRowError(f"its {name} is not a list of whole numbers")
        if len(column) != len(ids):
            raise UnknownRowError(f"it has {len(ids):,} input_ids and {len(column):,} {name}")
    labels = columns.get("labels")
    if labels is None and (masks := [columns[name] for name in names[3:] if name in columns]):
        labels = [token if all(kept) else IGNORED_LABEL for token, *kept in zip(ids, *masks, strict=True)]
    return Encoded(ids, labels, columns.get("attention_mask"))
