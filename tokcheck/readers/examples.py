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
ENCODED_FIELDS = ("input_ids", "labels", "attention_mask", "completion_mask", "assistant_masks")
_CHAT_FIELDS = ("messages", "conversations", "conversation")
_ANSWER_FIELDS = ("completion", "response", "output", "answer")
ALPACA_FIELDS = ("instruction", "question", "input", "system", "history")
# Axolotl, LLaMA-Factory and Unsloth give ShareGPT's speakers these roles. TRL leaves their names as they are.
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}


class Text(NamedTuple):
    text: str
    prompt_length: int | None = None  # in characters, if the text is a prompt followed by its answer
    is_open: bool = False  # it is a prompt or steps to be judged, so it need not end as an answer does


class ChatExample(NamedTuple):
    messages: list[Message]
    prompt_length: int | None = None  # in messages
    tools: list[Any] | None = None
    template_arguments: Mapping[str, Any] | None = None
    has_renamed_roles: bool = False
    is_open: bool = False  # it is a prompt, which the model answers during training


class Encoded(NamedTuple):
    ids: list[int]
    labels: list[int] | None  # None if the row leaves masking to the trainer
    attention: list[int] | None


Example = Text | ChatExample | Encoded


class Shaped(NamedTuple):
    shape: str
    examples: tuple[Example, ...]  # two for a preference pair
    # The fields that were read, under TRL's names for them. Those of an Alpaca row keep their own.
    fields: Mapping[str, str] = {}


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
    stored = {plain_name(name): name for name, cell in reversed(list(value.items())) if cell is not None}

    def shaped(shape: str, examples: tuple[Example, ...], **fields: str) -> Shaped:
        return Shaped(shape, examples, {target: stored[name] for target, name in fields.items() if name in stored})

    def whole(name: str, may_be_text: bool) -> Shaped:
        if may_be_text and not _is_conversation(parsed_cell(row[name])):
            return shaped("text", (Text(_text(row, name)),), text=name)
        chat = _chat(row, parsed_cell(row[name], "["))
        return shaped("ShareGPT" if name == "conversations" else "messages", (chat,), messages=name)

    if text_field:
        if (name := plain_name(text_field)) not in row:
            raise UnknownRowError(f"it has no field {text_field!r}, only {_names(value)}")
        return whole(name, may_be_text=not isinstance(row[name], list))
    answer = next((name for names in (filled, row) for name in _ANSWER_FIELDS if name in names), None)
    if "input_ids" in filled:
        return shaped("input_ids", (_encoded(row),), **{name: name for name in ENCODED_FIELDS if name in filled})
    if {"chosen", "rejected"} <= filled:
        fields = {"prompt": "prompt"} if _has_own_prompt(row) else {}
        return shaped("preference", _preference(row), **fields, chosen="chosen", rejected="rejected")
    if {"prompt", "completions", "labels"} <= filled:
        return shaped("stepwise", (_steps(row),), prompt="prompt", completions="completions", labels="labels")
    prompt = parsed_cell(row.get("prompt"))
    # Beside a prompt of messages, `answer` is what a reward function holds the model's own answer against.
    answer = None if answer == "answer" and isinstance(prompt, list) and not isinstance(row[answer], list) else answer
    if answer and ("prompt" in filled or ("prompt" in row and "completion" in filled)):
        example = _answered(row, prompt, parsed_cell(row[answer]))
        return shaped("prompt and completion", (example,), prompt="prompt", completion=answer)
    if chat_field := next((name for name in _CHAT_FIELDS if name in filled), None):
        return whole(chat_field, may_be_text=False)
    if filled & {"instruction", "question"} and answer and "text" not in filled:
        return shaped("Alpaca", (_alpaca(row, answer, can_chat),), **{name: name for name in (*ALPACA_FIELDS, answer)})
    if text_name := next((name for name in ("text", "content") if name in row), None):
        return whole(text_name, may_be_text=True)
    if "prompt" in filled and {"completion", "chosen", "rejected"}.isdisjoint(map(plain_name, value)):
        asked = _chat(row, prompt) if isinstance(prompt, list) else Text(_text(row, "prompt"))
        return shaped("prompt only", (asked._replace(is_open=True),), prompt="prompt")
    filled_names = [name for name in value if plain_name(name) in filled]
    raise UnknownRowError(f"it has no text, messages, prompt or input_ids; it fills {_names(filled_names)}")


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


def functions_called(message: Message) -> list[dict[str, Any]]:
    """Each has a `name` and `arguments`, whether or not its call wraps them in a `function`."""
    calls = parsed_cell(message.get("tool_calls"))
    found = (
        (call.get("function") or call for call in calls if isinstance(call, dict)) if isinstance(calls, list) else ()
    )
    return [function for function in found if isinstance(function, dict)]


def _names(row: Iterable[str]) -> str:
    return listing((shorten(name, 30) for name in row), 8)


def _text(row: Mapping[str, Any], name: str) -> str:
    if not isinstance(cell := row.get(name, ""), str | int | float):
        raise UnknownRowError(f"its {name!r} is not a text")
    return str(cell)


def parsed_cell(cell: Any, opening: str | tuple[str, ...] = ('[{"', "[{ ", "[\n", "[ {")) -> Any:
    """A cell of a CSV file holds a list as JSON."""
    if isinstance(cell, str) and cell.startswith(opening):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
    return cell


def _is_conversation(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(it, dict) and it.keys() & {"role", "from"} for it in cell[:1])


def _chat(row: Mapping[str, Any], stored: Any, prompt_length: int | None = None) -> ChatExample:
    if not stored or not isinstance(stored, list) or not all(isinstance(message, dict) for message in stored):
        raise UnknownRowError("its conversation is not a list of messages")
    messages = [message if "role" in message else from_sharegpt(message) for message in stored]
    for message in messages:
        if not isinstance(message["role"], str):
            raise UnknownRowError("a message in it has a role that is not a text")
    tools, arguments = parsed_cell(row.get("tools"), "["), parsed_cell(row.get("chat_template_kwargs"), "{")
    return ChatExample(
        messages,
        prompt_length,
        tools if tools and isinstance(tools, list) else None,
        arguments if isinstance(arguments, dict) else None,
        any(str(message.get("from")) in SHAREGPT_ROLES for message in stored),
    )


def from_sharegpt(message: Message) -> Message:
    if "from" not in message:
        raise UnknownRowError(f"a message in it has no field 'role' or 'from', only {_names(message)}")
    renamed = {{"from": "role", "value": "content"}.get(name, name): cell for name, cell in message.items()}
    return renamed | {"role": SHAREGPT_ROLES.get(str(renamed["role"]), renamed["role"])}


def as_messages(cell: Any, role: str) -> Any:
    """A text that stands beside messages is one message."""
    return [{"role": role, "content": cell}] if isinstance(cell, str) else cell


def _answered(row: Mapping[str, Any], prompt: Any, answer: Any) -> Example:
    prompt, answer = (str(it) if isinstance(it, int | float) else it for it in (prompt, answer))
    if isinstance(prompt, str) and isinstance(answer, str):
        return Text(prompt + answer, len(prompt))
    prompt, answer = as_messages(prompt, "user"), as_messages(answer, "assistant")
    if isinstance(prompt, list) and isinstance(answer, list):
        return _chat(row, prompt + answer, len(prompt))
    raise UnknownRowError("its prompt and its answer are not texts or lists of messages")


def _has_own_prompt(row: Mapping[str, Any]) -> bool:
    """Many sets repeat the question as a text beside two whole conversations."""
    prompt, chosen = parsed_cell(row.get("prompt")), parsed_cell(row["chosen"])
    return bool(prompt) and not (isinstance(prompt, str) and isinstance(chosen, list) and len(chosen) > 1)


def _preference(row: Mapping[str, Any]) -> tuple[Example, ...]:
    prompt, answers = parsed_cell(row.get("prompt")), [parsed_cell(row[name]) for name in ("chosen", "rejected")]
    if type(answers[0]) is not type(answers[1]) or not isinstance(answers[0], str | list):
        raise UnknownRowError("its chosen and rejected answers are not both texts or both lists of messages")
    if not _has_own_prompt(row):
        prompt = _shared_start(*answers)
        answers = [answer[len(prompt) :] for answer in answers]
    return tuple(_answered(row, prompt, answer) for answer in answers)


def _steps(row: Mapping[str, Any]) -> Text:
    """A reward model is trained on these, and reads its verdict off the line break after each step."""
    steps, labels = parsed_cell(row["completions"], "["), parsed_cell(row["labels"], "[")
    if not isinstance(steps, list) or not isinstance(labels, list) or not all(isinstance(it, str) for it in steps):
        raise UnknownRowError("its completions and labels are not a list of texts and a list of verdicts")
    if len(steps) != len(labels):
        raise UnknownRowError(f"it has {len(steps):,} completions and {len(labels):,} labels")
    return Text(_text(row, "prompt") + "".join(f"{step}\n" for step in steps), is_open=True)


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
    history = parsed_cell(row.get("history") or [], "[")
    if not isinstance(history, list) or not all(isinstance(turn, list) and len(turn) == 2 for turn in history):
        raise UnknownRowError("its history is not a list of questions with their answers")
    messages = [{"role": "system", "content": system}] if system else []
    for asked, answered in (*history, (question, answer)):
        messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]
    return ChatExample(messages)


def _encoded(row: Mapping[str, Any]) -> Encoded:
    columns = {name: parsed_cell(row[name], "[") for name in ENCODED_FIELDS if row.get(name, "") != ""}
    ids = columns["input_ids"]
    for name, column in columns.items():
        if not isinstance(column, list) or not {int, bool}.issuperset(map(type, column)):
            raise UnknownRowError(f"its {name} is not a list of whole numbers")
        if len(column) != len(ids):
            raise UnknownRowError(f"it has {len(ids):,} input_ids and {len(column):,} {name}")
    labels = columns.get("labels")
    if labels is None and (masks := [columns[name] for name in ENCODED_FIELDS[3:] if name in columns]):
        labels = [token if all(kept) else IGNORED_LABEL for token, *kept in zip(ids, *masks, strict=True)]
    return Encoded(ids, labels, columns.get("attention_mask"))
