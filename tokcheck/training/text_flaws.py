"""The flaws that show in an example's text: stray markers, and whatever the template drops, repeats or garbles."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

from tokcheck.knowledge.chat_formats import FORMAT_BY_EDGE_MARKER, FORMAT_BY_MARKER, MARKER
from tokcheck.readers.examples import ChatExample, Message, Text, functions_called, parsed_cell, texts_in
from tokcheck.runtimes.runtime import Model
from tokcheck.training.expectations import Expectations
from tokcheck.training.flaws import Flaw, FlawKind
from tokcheck.training.preparing import Prepared

_MARKER = re.compile(rf"<</?SYS>>|{MARKER.pattern}")
_BARRED = re.compile(r"^<[|｜]|[|｜]>$")
_WORD = re.compile(r"\w+")
_THINKING_TAG = re.compile(r"</?think(?:ing)?>")
# A shorter text may well stand in a prompt twice by chance.
_SHORTEST_REPEAT = 24
_TEXT_FIELDS = {
    "content": "content",
    "reasoning_content": "reasoning",
    "thinking": "reasoning",
    "reasoning": "reasoning",
}


class TextInspector:
    def __init__(self, tokenizer: Model, expected: Expectations) -> None:
        self._tokenizer, self._expected = tokenizer, expected
        self._own_marker = re.compile("|".join(map(re.escape, expected.markers)) or "(?!)")
        self._stop_texts = [tokenizer.text_of(stop) for stop in expected.stops if tokenizer.text_of(stop).strip()]
        self._whole_texts = {tokenizer.text_of(i): i for i in tokenizer.whole_ids}
        self._judge = lru_cache(4096)(self._judge_marker)

    def flaws(self, it: Prepared) -> Iterator[Flaw]:
        if isinstance(it.example, Text):
            yield from self._markers(it, it.example.text)
            yield from self._stop_in_answer(it.example)
        elif isinstance(it.example, ChatExample):
            if it.example.has_renamed_roles:
                yield Flaw(FlawKind.ROLE_RENAMED)
            for previous, message in pairwise([{}, *it.example.messages]):
                yield from self._message(it, message, previous)
                yield from self._calls(it, message)
            described = (text for tool in it.example.tools or () for text in _descriptions_of(tool))
            if lost := next((text for text in described if _lost_part(text, it.text)), None):
                yield Flaw(FlawKind.TOOLS_DROPPED, "list of tools", 0, lost_text=lost)

    def _message(self, it: Prepared, message: Message, previous: Message) -> Iterator[Flaw]:
        role = message["role"]
        if not self._expected.knows_role(role):
            yield Flaw(FlawKind.ROLE_UNKNOWN, role, near_text=role)
            return
        content = message.get("content")
        # A tool's result may well be data, which templates write as JSON.
        if content and isinstance(content, list | dict) and role != "tool":
            printed = (form for form in (repr(content), *_as_json(content)) if form in it.text)
            if form := next(printed, None):
                yield Flaw(FlawKind.PARTS_PRINTED, near_text=form[:12])
                return
        for field, name in _TEXT_FIELDS.items():
            for text in texts_in(message[field]) if field in message else ():
                if found := self._own_marker.search(text):
                    yield Flaw(FlawKind.MARKER_IN_CONTENT, found[0], near_text=text[: found.end()][-60:])
                yield from self._markers(it, text)
                if text.strip() not in it.text and (lost := _lost_part(text, it.text)):
                    is_reasoning = name == "reasoning" or lost in text.rpartition("</think")[0]
                    what = "reasoning" if is_reasoning else f"content of a {role} message"
                    before = "".join(texts_in(previous.get("content"))).strip()
                    yield Flaw(FlawKind.TEXT_DROPPED, what, None if before else 0, before, lost)
                elif self._is_repeated(text.strip(), it):
                    yield Flaw(FlawKind.TEXT_REPEATED, role, near_text=text.strip(), lost_text=text)

    def _is_repeated(self, text: str, it: Prepared) -> bool:
        if len(text) < _SHORTEST_REPEAT or (written := it.text.count(text)) < 2:
            return False
        return written > sum(held.count(text) for held in (*_texts_within(it.example), self._expected.template_text))

    def _calls(self, it: Prepared, message: Message) -> Iterator[Flaw]:
        for function in functions_called(message):
            arguments = function.get("arguments")
            garbled = _as_json(arguments) if isinstance(arguments, str) else [repr(arguments)]
            if arguments and (form := next((form for form in garbled if form in it.text), None)):
                yield Flaw(FlawKind.ARGUMENTS_GARBLED, near_text=form[:12])
                continue
            said = list(_texts_within([function.get("name"), parsed_cell(arguments, "{")]))
            lost = (text for text in said if not self._expected.habits.writes_calls or _lost_part(text, it.text))
            if first := next(lost, None):
                yield Flaw(FlawKind.TOOLS_DROPPED, "tool calls", lost_text=first)

    def _stop_in_answer(self, example: Text) -> Iterator[Flaw]:
        """A plain text may be a rendered conversation, whose turns rightly end in stops. An answer is one turn."""
        if example.prompt_length is None:
            return
        answer = example.text[example.prompt_length :]
        for stop in self._stop_texts:
            before, found, rest = answer.partition(stop)
            if found and rest.strip() and not _MARKER.match(rest.lstrip()):
                yield Flaw(FlawKind.MARKER_IN_CONTENT, stop, near_text=(before + stop)[-60:])

    def _markers(self, it: Prepared, text: str) -> Iterator[Flaw]:
        for marker in dict.fromkeys(_MARKER.findall(text)):
            if marker in self._whole_texts:
                # Flags such as `single_word` can keep a token from being found.
                kind = None if self._whole_texts[marker] in it.ids or marker not in it.text else FlawKind.MARKER_SPLIT
            elif marker in FORMAT_BY_EDGE_MARKER and marker not in self._tokenizer.vocab.index:
                kind = FlawKind.FOREIGN_MARKER if _is_edge_marker(marker, text) else None
            else:
                kind = self._judge(marker)
            if kind:
                yield Flaw(kind, marker, near_text=marker)

    def _judge_marker(self, marker: str) -> FlawKind | None:
        """For a marker that is no special or added token."""
        if marker in self._expected.template_text or len(self._tokenizer.encode(marker) or ()) == 1:
            return None
        is_barred = bool(_BARRED.search(marker))
        if marker in self._tokenizer.vocab.index and (is_barred or marker in FORMAT_BY_MARKER):
            return FlawKind.MARKER_SPLIT
        if marker in FORMAT_BY_MARKER:
            return FlawKind.FOREIGN_MARKER
        return FlawKind.MARKER_UNKNOWN if is_barred else None


def _as_json(value: Any) -> list[str]:
    return [json.dumps(value, ensure_ascii=is_ascii, default=str) for is_ascii in (False, True)]


def _texts_within(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_within(item)


def _descriptions_of(tool: Any) -> Iterator[str]:
    function = tool.get("function") or tool if isinstance(tool, dict) else None
    if isinstance(function, dict):
        yield from _texts_within([function.get("name"), function.get("description")])


def _is_edge_marker(marker: str, text: str) -> bool:
    """`<s>old price</s>` is HTML. As BOS and EOS, they stand at the very ends of a text."""
    if marker == "</s>":
        return text.rstrip().endswith(marker) and "<s>" not in text.lstrip()[1:]
    return text.rstrip().endswith(marker) if marker == "<eos>" else text.startswith(marker) and "</s> " not in text


def _lost_part(text: str, rendered: str) -> str | None:
    """A template may change white space and thinking tags, and quote a text as JSON. It may not lose words."""
    for part in map(str.strip, _THINKING_TAG.split(text)):
        forms = (part, json.dumps(part, ensure_ascii=False)[1:-1], json.dumps(part)[1:-1])
        if all(form not in rendered for form in forms):
            words = " ".join(_WORD.findall(part))
            if words not in " ".join(_WORD.findall(rendered)):
                return part
    return None
