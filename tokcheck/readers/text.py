"""Reads text and JSON as people save them, and names the other things that get saved in their place."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

from tokcheck.model import limits
from tokcheck.model.blob import Blob
from tokcheck.model.errors import LfsPointerError, MalformedTextError, ReadError

HEAD_BYTES = 512  # enough to recognise any format

# A quirk is a way of saving a file that we read and a runtime may not. Each text continues "config.json ...".
PYTHON_ONLY_JSON = "holds values that only Python's JSON reader accepts, such as NaN"
STRAY_WHITE_SPACE = "has blank lines, spaces at line ends, or old Mac line ends"
_ENCODING_QUIRKS = {
    "utf-8-sig": "starts with a byte-order mark",
    **dict.fromkeys(("utf-16", "utf-16-le", "utf-16-be"), "is saved as UTF-16"),
    **dict.fromkeys(("utf-32", "utf-32-le", "utf-32-be"), "is saved as UTF-32"),
}

_FOREIGN_SIGNATURES = (
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", "an HTML page, probably a failed download"),
    (rb"\s*<\?xml", "an XML document, probably an error from a failed download"),
    (
        rb"(?i)(entry|repository|revision) not found|invalid (username|credentials)|access to model|40[134]\b",
        "a server's error message, saved by a failed download",
    ),
    (rb"\x80[\x02-\x05]", "a Python pickle, which tokcheck never loads"),
    (rb"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; name the model's folder"),
    (rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd", "a compressed archive; unpack it first"),
    (rb"lmgg|fmgg|tjgg|algg", "a GGML file from before GGUF; convert the model again"),
    (rb"(?s).{4}\0{4}\{\"", "a safetensors file, which holds no tokenizer; name its folder"),
    (rb"\x89PNG|\xff\xd8\xff|%PDF|\x7fELF", "an image, document or program"),
    (rb"\0{16}", "a file that starts with zeros, as an unfinished download does"),
)


class Parsed(NamedTuple):
    value: Any
    quirk: str | None = None


def encoding_of(head: bytes) -> str:
    # The zeros of an unfinished download would pass for UTF-32.
    return json.detect_encoding(head) if any(head[:4]) else "utf-8"


def encoding_quirk(head: bytes) -> str | None:
    """How a file that starts with `head` departs from plain UTF-8."""
    return _ENCODING_QUIRKS.get(encoding_of(head))


def refuse_lfs_pointer(path: str, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise LfsPointerError(path, "a Git LFS pointer, not the file itself; run `git lfs pull` or download it again")


def refuse_foreign(path: str, head: bytes) -> None:
    """Raises if the file is empty or is recognisably something else, such as a web page or an archive."""
    refuse_lfs_pointer(path, head)
    if not head:
        raise ReadError(path, "the file is empty")
    if not head.strip() and len(head) < HEAD_BYTES:
        raise ReadError(path, "the file is empty but for white space")
    for pattern, description in _FOREIGN_SIGNATURES:
        if re.match(pattern, head):
            raise ReadError(path, description)


def read_all(blob: Blob, limit: int = limits.MAX_DOCUMENT_BYTES) -> bytes:
    limits.refuse_above(limit, blob.size, "bytes", blob.name)
    # Parsing takes several times a file's size in memory, so a large file is first checked for being complete.
    if blob.size > limits.MAX_TABLE_BYTES and not any(blob.read(blob.size - 16, 16)):
        raise ReadError(blob.name, "it ends in zero bytes, as an unfinished download does")
    return blob.read(0, blob.size)


def read_text(blob: Blob, limit: int = limits.MAX_DOCUMENT_BYTES, keep_line_ends: bool = False) -> Parsed:
    """Line ends become `\\n`, as in Python's text mode, which is how transformers reads these files."""
    data = read_all(blob, limit)
    refuse_lfs_pointer(blob.name, data)
    text = _decode(data, blob.name)
    return Parsed(text if keep_line_ends else text.replace("\r\n", "\n").replace("\r", "\n"), encoding_quirk(data))


def read_json(blob: Blob) -> Parsed:
    """orjson is as strict as the native runtimes, so what only Python's `json` accepts is a quirk."""
    import orjson

    data = read_all(blob)
    quirk = encoding_quirk(data)
    try:
        value = orjson.loads(data.decode(encoding_of(data)) if quirk else data)
    except ValueError:
        refuse_foreign(blob.name, data[:HEAD_BYTES])
        value, quirk = _parse_as_python_does(_decode(data, blob.name), blob.name), quirk or PYTHON_ONLY_JSON
    if _is_too_deep(value):
        raise _too_deep(blob.name)
    return Parsed(value, quirk)


def read_json_object(blob: Blob) -> Parsed:
    parsed = read_json(blob)
    if not isinstance(parsed.value, dict):
        raise ReadError(blob.name, "JSON, but not an object")
    return parsed


def _decode(data: bytes, path: str) -> str:
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        if error.end >= len(data):
            raise MalformedTextError(path, "truncated: it ends in the middle of a character") from error
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"byte 0x{data[error.start]:02x} on line {line:,} is not UTF-8; save the file as UTF-8"
        raise ReadError(path, cause) from error


def _parse_as_python_does(text: str, path: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise _too_deep(path) from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno:,}, column {error.colno:,}"
        rest = text[error.pos :].rstrip()
        if error.msg.startswith("Unterminated") or (len(rest) < 6 and not rest.endswith("}")):
            raise MalformedTextError(path, f"truncated JSON: it breaks off at {place}") from error
        raise MalformedTextError(path, f"invalid JSON at {place}: {error.msg.lower()}") from error
    except ValueError as error:
        raise MalformedTextError(path, "invalid JSON: a number is too long") from error


def _too_deep(path: str) -> ReadError:
    return ReadError(path, f"JSON nested past the limit of {limits.MAX_JSON_DEPTH} levels")


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(limits.MAX_JSON_DEPTH):
        if not level:
            return False
        level = [child for parent in level for child in _containers_in(parent)]
    return bool(level)


def _containers_in(parent: Any) -> Iterable[Any]:
    """The lists and objects in `parent`. A vocabulary and its merges are too long for a loop in Python."""
    children = parent.values() if type(parent) is dict else parent
    types = set(map(type, children))
    if types.isdisjoint((list, dict)):
        return ()
    if types == {list} and {list, dict}.isdisjoint(map(type, chain.from_iterable(children))):
        return [[]]  # all are flat lists, so one empty list has the same depth
    return [child for child in children if type(child) in (list, dict)]
