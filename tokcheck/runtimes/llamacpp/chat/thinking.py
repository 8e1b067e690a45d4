"""Whether llama.cpp finds that a template supports reasoning. llama-server passes the answer as `enable_thinking`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tokcheck.runtimes.llamacpp.chat.capabilities import Message

# Takes the messages and the other variables, and gives None if the template fails.
Render = Callable[[list[Message], dict[str, Any]], bytes | None]

_THOUGHT = "REASON_PART I am thinking END_R"
_USER = {"role": "user", "content": "U_USER_MSG Hello END_U"}
_ANSWER = {"role": "assistant", "content": "A_ASST_MSG I can help END_A"}
_REASONED = {**_ANSWER, "reasoning_content": _THOUGHT}
_ARGUMENTS = {"AA_ARG_FST_AA": ("First argument", "VVVV"), "BB_ARG_SND_BB": ("Second argument", "XXXX")}
_FUNCTIONS = {"FFF_FIRST_FUN_F": "Test function foo", "SSS_SECOND_FUN_S": "Test function bar"}

_MARKER = rb"<[^>]*>|\[[^\]]*\]"
_is_marker = re.compile(_MARKER).fullmatch
_segments = re.compile(_MARKER + rb"|[<\[].*|[^<\[]+", re.DOTALL).findall
_CLOSED_THOUGHT = re.compile(rb"%s\s*(?:%s)" % (_THOUGHT.encode(), _MARKER))
_ANCHOR_BYTES = 64


def finds_reasoning(source: str, render: Render, takes_calls: bool) -> bool:
    return (
        _is_known_to_reason(source)
        or _closes_a_thought(render)
        or _switch_adds_markers(render)
        or (takes_calls and _reasons_only_before_calls(render))
    )


def _is_known_to_reason(source: str) -> bool:
    if "<SPECIAL_12>" in source:
        if all(text in source for text in ("<SPECIAL_10>", "<SPECIAL_11>", "<TOOL_RESPONSE>")):
            return True
    elif "content.split('</think>')" in source and "reasoning_content" not in source:
        return True
    return "Write your thoughts between <think></think> and write your response between <response></response>" in source


def _closes_a_thought(render: Render) -> bool:
    plain, reasoned = (render([_USER, answer], {"enable_thinking": True}) for answer in (_ANSWER, _REASONED))
    return plain is not None and bool(_CLOSED_THOUGHT.search(reasoned or b""))


def _reasons_only_before_calls(render: Render) -> bool:
    properties = {name: {"type": "string", "description": about} for name, (about, _) in _ARGUMENTS.items()}
    schema = {"type": "object", "properties": properties, "required": []}
    tools = [
        {"type": "function", "function": {"name": name, "description": about, "parameters": schema}}
        for name, about in _FUNCTIONS.items()
    ]
    function = {"name": next(iter(_FUNCTIONS)), "arguments": {name: value for name, (_, value) in _ARGUMENTS.items()}}
    call = {**_REASONED, "content": None, "tool_calls": [{"id": "call00001", "type": "function", "function": function}]}
    answered, called = (render([_USER, it], {"enable_thinking": True, "tools": tools}) for it in (_REASONED, call))
    return answered is not None and _THOUGHT.encode() not in answered and _THOUGHT.encode() in (called or b"")


def _switch_adds_markers(render: Render) -> bool:
    off, on = (render([_USER], {"enable_thinking": it, "add_generation_prompt": True}) for it in (False, True))
    if off is None or on is None or off == on:
        return False
    only_off, only_on = (text.strip() for text in _differing_middles(off, on))
    if only_off and only_on:
        return _adds_two_markers(on, off) or _adds_two_markers(off, on)
    return on.endswith(only_on) if only_on else bool(only_off) and off.endswith(only_off)


def _adds_two_markers(base: bytes, extended: bytes) -> bool:
    anchor = base[-_ANCHOR_BYTES:]
    added = [it for it in _segments(extended.rpartition(anchor)[2]) if it.strip()] if anchor in extended else []
    return len(added) == 2 and all(map(_is_marker, added))


def _differing_middles(one: bytes, other: bytes) -> tuple[bytes, bytes]:
    """Takes equal markers and texts off both ends in turn, and then equal bytes off the texts that are left."""
    left, right = _segments(one), _segments(other)
    if not left or not right:
        return one, other
    is_left_spent, is_right_spent = _peel(left, right)
    a, b = b"".join(left[: len(left) - is_left_spent]), b"".join(right[: len(right) - is_right_spent])
    if not (_is_marker(left[-1]) or _is_marker(right[-1])):
        shared = _shared_bytes(a[::-1], b[::-1])
        a, b = a[: len(a) - shared], b[: len(b) - shared]
    if not (_is_marker(left[0]) or _is_marker(right[0])):
        shared = _shared_bytes(a, b)
        a, b = a[shared:], b[shared:]
    return (a, other[len(one) :]) if not a and b and other.startswith(one) else (a, b)


def _shared_bytes(one: bytes, other: bytes) -> int:
    shortest = min(len(one), len(other))
    return next((place for place in range(shortest) if one[place] != other[place]), shortest)


def _peel(left: list[bytes], right: list[bytes]) -> tuple[bool, bool]:
    """Shortens both lists, to one item at the least. Returns for each whether that last item has been matched too."""
    spent = [False, False]
    while len(left) > 1 and len(right) > 1 and (left[0] == right[0] or left[-1] == right[-1]):
        if left[0] == right[0]:
            del left[0], right[0]
        if left[-1] == right[-1]:
            for side, items in enumerate((left, right)):
                spent[side] = len(items) == 1
                del items[max(len(items) - 1, 1) :]
    for side, (short, long) in enumerate(((left, right), (right, left))):
        if len(short) == 1 < len(long) and short[0] in (long[0], long[-1]):
            del long[-1 if short[0] == long[-1] else 0]
            spent[side] = True
            return spent[0], spent[1]
    if len(left) == 1 and left == right and _is_marker(left[0]):
        return True, True
    return spent[0], spent[1]
