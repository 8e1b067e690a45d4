"""Rewrites JSON text so that it holds a new value, and differs from the old text only where the values do."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_skip_punctuation = re.compile(r"[ \t\r\n]*[,:]?[ \t\r\n]*").match
_scan = json.JSONDecoder().raw_decode


def fresh_json(value: Any) -> str:
    """As transformers writes it."""
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def edited_json(text: str, old: Any, new: Any) -> str:
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    body = _as_tokenizers_writes(text[start:end], old, new) or _Splicer(text).value(start, end, old, new, "\n")
    return text[:start] + body + text[end:]


def _as_tokenizers_writes(text: str, old: Any, new: Any) -> str | None:
    """The fast path: most big files are in one of the two layouts that orjson has too."""
    import orjson

    option = orjson.OPT_INDENT_2 if text.startswith("{\n") else 0
    try:
        if orjson.dumps(old, option=option) != text.encode():
            return None
        return orjson.dumps(new, option=option).decode()
    except orjson.JSONEncodeError:
        return None


def _is_same(old: Any, new: Any) -> bool:
    # Python takes true for 1 and 1 for 1.0, and ignores the order of keys.
    return old is new or ((old == new or type(old) is float) and repr(old) == repr(new))


class _Member(NamedTuple):
    key: Any  # in an array, the index
    gap_start: int  # the end of the member before
    start: int
    value_start: int
    end: int


class _Splicer:
    def __init__(self, text: str) -> None:
        self._text = text
        indented = re.search(r"[{\[][ \t]*(\r?\n)([ \t]*)", text)
        self._newline: str = indented[1] if indented else "\n"
        self._indent: str | None = indented[2] if indented else None
        colon = re.match(r'\s*\{\s*"(?:[^"\\]|\\.)*"([ \t]*:[ \t]*)', text)
        self._colon = colon[1] if colon else ": "
        self._comma = ", " if self._colon.endswith(" ") else ","
        self._escapes = text.isascii() and bool(re.search(r"(?<!\\)\\u(?!00[0-7])", text))

    def value(self, start: int, end: int, old: Any, new: Any, lead: str) -> str:
        """`lead` is the white space before the member, which tells how deep it is indented."""
        if _is_same(old, new):
            return self._text[start:end]
        are_objects = isinstance(old, dict) and isinstance(new, dict)
        are_arrays = isinstance(old, list) and isinstance(new, list | tuple)
        if old and new and (are_objects or are_arrays):
            return self._container(start, end, old, new)
        return self._fresh(new, lead)

    def _container(self, start: int, end: int, old: Any, new: Any) -> str:
        text, members = self._text, list(self._members(start, isinstance(old, dict)))
        lead = text[start + 1 : members[0].start]
        usual_gap = "," + lead if "\n" in lead else self._comma
        if len(members) > 1:
            usual_gap = text[members[-1].gap_start : members[-1].start]
        pairs = _pair_by_key(members, new) if isinstance(new, dict) else _pair_items(members, old, new)
        pieces: list[str] = []
        for key, member in pairs:
            has_own_gap = member is not None and member is not members[0]
            gap = text[member.gap_start : member.start] if member and has_own_gap else usual_gap
            pieces.append(gap if pieces else text[start] + lead)
            if member is None:
                label = self._fresh(str(key), "") + self._colon if isinstance(new, dict) else ""
                pieces.append(label + self._fresh(new[key], lead))
            else:
                value = self.value(member.value_start, member.end, old[member.key], new[key], lead)
                pieces.append(text[member.start : member.value_start] + value)
        return "".join(pieces) + text[members[-1].end : end]

    def _members(self, start: int, has_keys: bool) -> Iterator[_Member]:
        text, end, index = self._text, start + 1, 0
        while text[position := _skip_punctuation(text, end).end()] not in "]}":  # type: ignore[union-attr]
            key, value_start = index, position
            if has_keys:
                key, after_key = _scan(text, position)
                value_start = _skip_punctuation(text, after_key).end()  # type: ignore[union-attr]
            gap_start, end, index = end, _scan(text, value_start)[1], index + 1
            yield _Member(key, gap_start, position, value_start, end)

    def _fresh(self, value: Any, lead: str) -> str:
        indent = self._indent if "\n" in lead else None
        separators = (self._comma if indent is None else ",", self._colon)
        text = json.dumps(value, indent=indent, separators=separators, ensure_ascii=self._escapes)
        return text.replace("\n", self._newline + lead.rpartition("\n")[2])


def _pair_by_key(members: list[_Member], new: dict[str, Any]) -> list[tuple[Any, _Member | None]]:
    by_key = {member.key: member for member in members}  # of a repeated key, the last counts
    return [(key, by_key.get(key)) for key in new]


def _pair_items(members: list[_Member], old: list[Any], new: list[Any]) -> list[tuple[Any, _Member | None]]:
    """Each new item with the old one whose text it starts from: an equal one, else the one in its place."""
    changed = {i for i in range(max(len(old), len(new))) if old[i : i + 1] != list(new[i : i + 1])}
    moved = {repr(old[i]): members[i] for i in changed if i < len(old)}
    in_place = [*members, *[None] * (len(new) - len(old))]
    return [(i, moved.get(repr(item), in_place[i]) if i in changed else members[i]) for i, item in enumerate(new)]
