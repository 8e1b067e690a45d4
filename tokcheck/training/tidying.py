"""Puts one row into the form that TRL reads and the chat template writes properly, where that has one reading.

A check says what would have to change, and `fix` writes the result, so the two cannot disagree.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tokcheck.model.display import quote
from tokcheck.readers.examples import (
    ENCODED_FIELDS,
    SHAREGPT_ROLES,
    ChatExample,
    Encoded,
    Message,
    Shaped,
    as_messages,
    from_sharegpt,
    parsed_cell,
)
from tokcheck.training.expectations import ROLES, Expectations
from tokcheck.training.flaws import FlawKind, Mend

TEMPLATE_ARGUMENTS = "chat_template_kwargs"
_CONVERSATIONS = ("messages", "prompt", "completion", "chosen", "rejected")
_ROLE_ALIASES = {**SHAREGPT_ROLES, "bot": "assistant", "ai": "assistant", "model": "assistant", "chatbot": "assistant"}
_ROLE_ALIASES |= {role: role for role in ROLES}
# TRL takes ShareGPT's form as it is, so this is the one mend that a row does not need.
FROM_SHAREGPT = Mend(FlawKind.ROLE_RENAMED, "the form of the messages", "from and value", "role and content")


class Tidied(NamedTuple):
    value: Any
    mends: list[Mend]
    fields: list[str]  # those that the trainer reads
    is_chat: bool
    invalid: list[str]  # the fields that the trainer fails on, and that have no sure reading


class Tidier:
    def __init__(self, expected: Expectations, bos: str, has_own_field: bool) -> None:
        """With `has_own_field`, the user has named the field with the text, and can name it to the trainer too."""
        self._expected, self._habits, self._has_own_field = expected, expected.habits, has_own_field
        self._bos = bos if expected.tokenizer_adds_bos else ""
        self._stops = tuple(text for text, token_id in expected.markers.items() if token_id in expected.stops)

    def tidy(self, value: Any, shaped: Shaped) -> Tidied:
        """The row itself is not changed."""
        mends: list[Mend] = []
        if isinstance(value, str):
            return Tidied(self._without_bos(value, mends), mends, ["text"], False, [])
        if isinstance(value, list):
            value = {"messages": value}
            mends.append(_refused("the row", "a list", "an object", "put each conversation under `messages`"))
        is_chat = isinstance(shaped.examples[0], ChatExample)
        row, fields = _with_trls_columns(dict(value), shaped, self._kept_names(shaped), mends)
        invalid: list[str] = []
        if isinstance(shaped.examples[0], Encoded):
            self._tidy_ids(row, mends)
        elif is_chat:
            row |= {name: self._conversation(name, row[name], mends) for name in fields if name in _CONVERSATIONS}
            invalid += _tidy_options(row, mends)
        else:
            self._tidy_texts(row, fields, mends)
        return Tidied(row, list(dict.fromkeys(mends)), fields, is_chat, invalid)

    def _kept_names(self, shaped: Shaped) -> set[str]:
        """TRL's GRPO trainer takes a prompt with its `answer` as it is."""
        is_own_text = self._has_own_field and shaped.shape == "text"
        return set(shaped.fields.values()) if is_own_text else {"answer"}

    def _without_bos(self, text: str, mends: list[Mend]) -> str:
        while self._bos and text.lstrip().startswith(self._bos) and text.strip() != self._bos:
            text = text.lstrip().removeprefix(self._bos)
            mends.append(Mend(FlawKind.BOS_DOUBLED, "the start of the text", self._bos, None))
        return text

    def _tidy_texts(self, row: dict[str, Any], fields: list[str], mends: list[Mend]) -> None:
        for name in fields:
            if name in ("completions", "labels"):
                row[name] = _parsed(row, name, mends)
            elif not isinstance(row[name], str):
                row[name] = str(row[name])
                mends.append(_refused(name, "a number", "a text", f"write {quote(name)} as a text"))
        for name in fields if fields[0] == "chosen" else fields[:1]:
            row[name] = self._without_bos(row[name], mends)

    def _tidy_ids(self, row: dict[str, Any], mends: list[Mend]) -> None:
        names = [name for name in ENCODED_FIELDS if row.get(name)]
        row |= {name: _parsed(row, name, mends) for name in names}
        bos, is_attended = self._expected.bos, all((row.get("attention_mask") or [])[:1])
        # Where BOS also pads, a second one may be padding.
        while (
            is_attended
            and row["input_ids"][:2] == [bos, bos]
            and bos not in (self._expected.pad, *self._expected.stops)
        ):
            row |= {name: row[name][1:] for name in names}
            mends.append(Mend(FlawKind.BOS_DOUBLED, "the start of the ids", str(bos), None))

    def _conversation(self, name: str, cell: Any, mends: list[Mend]) -> list[Message]:
        messages = parsed_cell(cell, "[") if name == "messages" else parsed_cell(cell)
        if messages is not cell:
            mends.append(not_as_text(name))
        if not isinstance(messages, list):
            messages = as_messages(str(messages), "user" if name == "prompt" else "assistant")
            advice = f"make {quote(name)} a list of messages, like the rest of its row"
            mends.append(_refused(name, "a text", "a message", advice))
        return [self._message(message, mends) for message in messages]

    def _message(self, stored: Message, mends: list[Mend]) -> Message:
        message, role = dict(stored), stored.get("role", stored.get("from"))
        if "role" not in stored:
            message = from_sharegpt(stored)
            mends.append(FROM_SHAREGPT)
        if not self._expected.knows_role(message["role"]):
            message["role"] = _ROLE_ALIASES.get(message["role"].strip().lower(), message["role"])
        if message["role"] != role:
            is_sharegpt = "role" not in stored and role in SHAREGPT_ROLES
            kind = FlawKind.ROLE_RENAMED if is_sharegpt else FlawKind.ROLE_UNKNOWN
            mends.append(Mend(kind, "the role", role, message["role"]))
        for key, cell, mend in self._contents(message):
            message[key] = cell
            mends.append(mend)
        return message

    def _contents(self, message: Message) -> Iterator[tuple[str, Any, Mend]]:
        content, calls = message.get("content"), message.get("tool_calls")
        if self._habits.needs_text and isinstance(content, list) and all(map(_is_text_part, content)):
            content = "".join(part if isinstance(part, str) else part["text"] for part in content)
            yield "content", content, Mend(FlawKind.PARTS_PRINTED, "the content", "a list of parts", "their text")
        if self._habits.needs_content and content is None and calls:
            yield "content", "", Mend(FlawKind.REJECTED, "the content of a tool call", None, "")
        if isinstance(content, str) and message["role"] == "assistant":
            for stop in (stop for stop in self._stops if content.rstrip().endswith(stop)):
                mend = Mend(FlawKind.MARKER_IN_CONTENT, "the end of the answer", stop, None)
                yield "content", content.rstrip().removesuffix(stop), mend
        wanted = self._habits.arguments_as
        if wanted and isinstance(calls, list) and (changed := [_with_arguments(it, wanted) for it in calls]) != calls:
            old, new = ("JSON text", "an object")[:: 1 if wanted == "object" else -1]
            yield "tool_calls", changed, Mend(FlawKind.ARGUMENTS_GARBLED, "the arguments of a call", old, new)


def _refused(what: str, old: str | None, new: str | None, advice: str) -> Mend:
    return Mend(FlawKind.SHAPE_REFUSED, what, old, new, advice)


def not_as_text(name: str) -> Mend:
    return _refused(name, "JSON text", "its value", f"store {quote(name)} itself and not its JSON text, as JSONL can")


def _parsed(row: Mapping[str, Any], name: str, mends: list[Mend]) -> Any:
    if (cell := parsed_cell(row[name], ("[", "{"))) is not row[name]:
        mends.append(not_as_text(name))
    return cell


def _is_text_part(part: Any) -> bool:
    return isinstance(part, str) or (isinstance(part, dict) and isinstance(part.get("text"), str))


def _with_arguments(call: Any, wanted: str) -> Any:
    if not isinstance(call, dict):
        return call
    if isinstance(call.get("function"), dict):
        return call | {"function": _with_arguments(call["function"], wanted)}
    arguments = call.get("arguments")
    if wanted == "text" and isinstance(arguments, dict):
        return call | {"arguments": json.dumps(arguments, ensure_ascii=False, default=str)}
    if (
        wanted == "object"
        and isinstance(arguments, str)
        and isinstance(parsed := parsed_cell(arguments.strip(), "{"), dict)
    ):
        return call | {"arguments": parsed}
    return call


def _with_trls_columns(
    row: dict[str, Any], shaped: Shaped, kept_names: set[str], mends: list[Mend]
) -> tuple[dict[str, Any], list[str]]:
    """The row with its fields under TRL's names, and those names."""
    example, fields = shaped.examples[0], dict(shaped.fields)
    if shaped.shape == "Alpaca" and not isinstance(example, Encoded):
        name, cell = ("messages", example.messages) if isinstance(example, ChatExample) else ("text", example.text)
        row = {key: it for key, it in row.items() if key not in fields.values() and key != name} | {name: cell}
        mends.append(
            _refused("the row", "Alpaca's fields", name, f"put the question and its answer into {quote(name)}")
        )
        fields = {name: name}
    renames = {old: new for new, old in fields.items() if old != new and old not in kept_names}
    for old, new in renames.items():
        is_taken_by_trl = old == "conversations" and isinstance(row[old], list) and "from" in row[old][0]
        advice = f"rename {quote(old)} to {quote(new)}"
        mends.append(FROM_SHAREGPT if is_taken_by_trl else _refused("the column's name", old, new, advice))
    if "conversations" not in renames and _has_sharegpt_messages(row, fields):
        advice = "rename `from` and `value` to `role` and `content`"
        mends.append(_refused(*FROM_SHAREGPT[1:4], advice))
    for name in [
        name for name in row if name not in fields.values() and _misleads_trl(name, row[name], shaped, fields)
    ]:
        aside = None if row[name] in (None, "") else _free_name(f"original_{name}", row)
        advice = f"rename or remove {quote(name)}, which TRL would read in place of the rest"
        mends.append(_refused("the column's name", name, aside, advice))
        row = {(aside or key) if key == name else key: cell for key, cell in row.items() if aside or key != name}
    row = {renames.get(key, key): cell for key, cell in row.items()}
    return row, [renames.get(name, name) for name in fields.values()]


def _has_sharegpt_messages(row: Mapping[str, Any], fields: Mapping[str, str]) -> bool:
    cells = (row[name] for name in fields.values() if isinstance(row[name], list))
    return any(isinstance(message, dict) and "role" not in message for cell in cells for message in cell)


def _misleads_trl(name: str, cell: Any, shaped: Shaped, fields: Mapping[str, str]) -> bool:
    """TRL tells the form of a set by which columns it has, and whether one of them, at random, holds messages."""
    if "input_ids" in fields:
        return False
    is_chat = "messages" in fields or isinstance(shaped.examples[0], ChatExample)
    if name in ("input_ids", "prompt", *fields):
        return True
    if name == "text":
        return "completion" in fields and not is_chat  # it would get the EOS that the completion needs
    if name == "conversations":
        return isinstance(cell, list)
    return name in _CONVERSATIONS and isinstance(cell, list) != is_chat and (is_chat or cell is not None)


def _free_name(name: str, row: Mapping[str, Any]) -> str:
    return name if name not in row else _free_name(f"{name}_", row)


def _tidy_options(row: dict[str, Any], mends: list[Mend]) -> Iterator[str]:
    """For what a conversation may have beside it. It yields the fields that are invalid. Tools may be JSON text."""
    if isinstance(tools := row.get("tools"), str) and not tools.strip():
        row["tools"] = None
        mends.append(_refused("tools", "", None, "make an empty `tools` null"))
    elif isinstance(tools := parsed_cell(tools, ("[", "{", "null")), dict):
        row["tools"] = [tools] if tools else None
        mends.append(_refused("tools", "an object", "a list", "make `tools` a list"))
    elif not isinstance(tools or [], list) or not all(isinstance(tool, dict) for tool in tools or ()):
        yield "tools"
    if TEMPLATE_ARGUMENTS in row and row[TEMPLATE_ARGUMENTS] in (None, ""):
        row[TEMPLATE_ARGUMENTS] = {}
        mends.append(_refused(TEMPLATE_ARGUMENTS, None, "{}", f"write an empty `{TEMPLATE_ARGUMENTS}` as `{{}}`"))
    elif TEMPLATE_ARGUMENTS in row:
        row[TEMPLATE_ARGUMENTS] = _parsed(row, TEMPLATE_ARGUMENTS, mends)
        yield from [] if isinstance(row[TEMPLATE_ARGUMENTS], dict) else [TEMPLATE_ARGUMENTS]
