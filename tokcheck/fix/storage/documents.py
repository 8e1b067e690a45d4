"""Makes the new bytes of each edited tokenizer file, config and template, keeping the layout of the old ones."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tokcheck.fix.storage.refusals import CHANGED_SINCE_READ
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import MemoryBlob
from tokcheck.model.errors import WriteError
from tokcheck.readers.adapter import quirks_of, side_files_of
from tokcheck.readers.safetensors import INDEX_FILE, weights_of
from tokcheck.readers.sentencepiece_model import read_sentencepiece
from tokcheck.readers.text import read_json, read_text
from tokcheck.readers.tokenizer_json import as_written
from tokcheck.readers.vocab_files import MERGES_FILE, read_lines

_STORABLE = (Format.TOKENIZER_JSON, Format.SENTENCEPIECE)
# Used as the old and the new content of a file that keeps its text and is only saved again as plain UTF-8.
_SAME_TEXT = object()

_skip_punctuation = re.compile(r"[ \t\r\n]*[,:]?[ \t\r\n]*").match
_scan = json.JSONDecoder().raw_decode


def changed_documents(original: Artifact, edited: Artifact) -> dict[str, tuple[Any, Any]]:
    """The old and new content by file name, with None for a missing file. A model that is one file has the name ""."""
    old, new = _documents(original), _documents(edited)
    if edited.renamed_tensors or INDEX_FILE in new:
        old[INDEX_FILE], new[INDEX_FILE] = (weights_of(it).index_document for it in (original, edited))
    resaved = [name for name in quirks_of(original) if name not in quirks_of(edited)]
    names = [name for name in {**old, **new} if not _is_same(old.get(name), new.get(name))]
    for name in names:
        if not is_plain_name(name):
            raise WriteError(original.path, f"{name!r} cannot be the name of a file in it")
        _refuse_unstorable(original, name, must_be_on_disk=True)
        _refuse_unstorable(edited, name, must_be_on_disk=False)
    return dict.fromkeys(resaved, (_SAME_TEXT, _SAME_TEXT)) | {name: (old.get(name), new.get(name)) for name in names}


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (
        isinstance(old, Artifact) and isinstance(new, Artifact) and old.vocab is new.vocab is not None
    )


def is_plain_name(name: str) -> bool:
    path = PurePosixPath(name)
    return not (path.is_absolute() or ".." in path.parts or set(name) & set("\\:\0"))


def new_bytes(path: Path, data: bytes | None, old: Any, new: Any) -> bytes | None:
    """Returns None if the file is to be deleted. `data` is the file's present content, and must still match `old`."""
    if old is None and os.path.lexists(path):
        raise WriteError(str(path), "it would be overwritten, but was not read; mend or remove it, and try again")
    blob = MemoryBlob(str(path), data or b"")
    if old is _SAME_TEXT and data is not None:
        return _as_plain_text(blob, path.name).encode()
    old, new = as_written(old), as_written(new)
    if old is not None and (data is None or not _parses_as(blob, old)):
        raise WriteError(str(path), CHANGED_SINCE_READ)
    if new is None:
        return None
    try:
        if isinstance(new, str):
            return _template(blob, old, new).encode()
        return _json(blob, old, new) if isinstance(new, dict | list) else bytes(new.SerializeToString())
    except UnicodeError as error:
        raise WriteError(str(path), "the new text is not valid Unicode") from error


def _as_plain_text(blob: MemoryBlob, name: str) -> str:
    text: str = read_text(blob, keep_line_ends=True).value
    if name not in (MERGES_FILE, "vocab.txt"):
        return text
    line_end = "\r\n" if "\r\n" in text else "\n"
    return "".join(line + line_end for line in read_lines(blob).value)


def _documents(artifact: Artifact) -> dict[str, Any]:
    if artifact.format is not Format.FOLDER:
        return {"": artifact.content if artifact.format in _STORABLE else artifact}
    parts = {name: _documents(part)[""] for name, part in artifact.parts.items()}
    return {**side_files_of(artifact), **parts}


def _refuse_unstorable(artifact: Artifact, name: str, must_be_on_disk: bool) -> None:
    part = artifact.parts.get(name) if name else artifact
    if part is not None and (part.format not in _STORABLE or (must_be_on_disk and part.source is None)):
        what = f"a {part.format.value} file" if part.format not in _STORABLE else "a vocabulary file"
        raise WriteError(part.path, f"{what} cannot be rewritten; save the tokenizer as tokenizer.json and fix that")


def _parses_as(blob: MemoryBlob, value: Any) -> bool:
    if isinstance(value, str):
        return bool(read_text(blob).value == value)
    if isinstance(value, dict | list):
        return _parses_as_json(blob, value)
    return bool(read_sentencepiece(blob).content.SerializeToString() == value.SerializeToString())


def _parses_as_json(blob: MemoryBlob, value: Any) -> bool:
    import orjson

    # Our reader also accepts unusual files, but takes twice as long as orjson.
    with suppress(orjson.JSONDecodeError):
        if orjson.loads(blob.read(0, blob.size)) == value:
            return True
    # They are compared as text, so that a NaN equals itself and a tuple equals a list.
    return json.dumps(read_json(blob).value) == json.dumps(value)


def _template(blob: MemoryBlob, old: str | None, new: str) -> str:
    text: str = read_text(blob, keep_line_ends=True).value
    if new == old:
        return text
    return new.replace("\r\n", "\n").replace("\n", "\r\n") if "\r\n" in text else new


def _json(blob: MemoryBlob, old: Any, new: Any) -> bytes:
    if old is None:
        text = json.dumps(new, indent=2, ensure_ascii=False) + "\n"  # the layout that transformers writes
    else:
        text = edited_json(read_text(blob, keep_line_ends=True).value, old, new)
    written = MemoryBlob(blob.name, data := text.encode())
    if not _parses_as(written, new):
        raise WriteError(blob.name, "JSON cannot hold the new value")
    return data


def edited_json(text: str, old: Any, new: Any) -> str:
    """Rewrites `text`, which holds `old`, to hold `new`. The text changes only where the values differ."""
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    body = _as_tokenizers_writes(text[start:end], old, new) or _Splicer(text).value(start, end, old, new, "\n")
    return text[:start] + body + text[end:]


def _as_tokenizers_writes(text: str, old: Any, new: Any) -> str | None:
    """The fast path: most big files are compact or indented by two spaces, and orjson writes both layouts."""
    import orjson

    option = orjson.OPT_INDENT_2 if text.startswith("{\n") else 0
    try:
        if orjson.dumps(old, option=option) != text.encode():
            return None
        return orjson.dumps(new, option=option).decode()
    except orjson.JSONEncodeError:
        return None


def _is_same_json(old: Any, new: Any) -> bool:
    # `==` is not enough: it treats true, 1 and 1.0 as equal, and ignores the order of keys.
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
        if _is_same_json(old, new):
            return self._text[start:end]
        are_objects = isinstance(old, dict) and isinstance(new, dict)
        are_arrays = isinstance(old, list) and isinstance(new, list | tuple)
        if old and new and (are_objects or are_arrays):
            return self._container(start, end, old, new)
        return self._dumps(new, lead)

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
                label = self._dumps(str(key), "") + self._colon if isinstance(new, dict) else ""
                pieces.append(label + self._dumps(new[key], lead))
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

    def _dumps(self, value: Any, lead: str) -> str:
        indent = self._indent if "\n" in lead else None
        separators = (self._comma if indent is None else ",", self._colon)
        text = json.dumps(value, indent=indent, separators=separators, ensure_ascii=self._escapes)
        return text.replace("\n", self._newline + lead.rpartition("\n")[2])


def _pair_by_key(members: list[_Member], new: dict[str, Any]) -> list[tuple[Any, _Member | None]]:
    by_key = {member.key: member for member in members}  # of a repeated key, the last counts
    return [(key, by_key.get(key)) for key in new]


def _pair_items(members: list[_Member], old: list[Any], new: list[Any]) -> list[tuple[Any, _Member | None]]:
    """Pairs each new item with the old one whose text it reuses: an equal one, or else the one at its index."""
    changed = {i for i in range(max(len(old), len(new))) if old[i : i + 1] != list(new[i : i + 1])}
    moved = {repr(old[i]): members[i] for i in changed if i < len(old)}
    in_place = [*members, *[None] * (len(new) - len(old))]
    return [(i, moved.get(repr(item), in_place[i]) if i in changed else members[i]) for i, item in enumerate(new)]
