"""Text and JSON, as people save them."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

from tokcheck.model import limits
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32", "is saved as UTF-32"),
    (codecs.BOM_UTF32_BE, "utf-32", "is saved as UTF-32"),
    (codecs.BOM_UTF8, "utf-8-sig", "starts with a byte-order mark"),
    (codecs.BOM_UTF16_LE, "utf-16", "is saved as UTF-16"),
    (codecs.BOM_UTF16_BE, "utf-16", "is saved as UTF-16"),
)
_BARE_UTF16 = ((re.compile(rb"(?:[\t-~]\0){2}"), "utf-16-le"), (re.compile(rb"(?:\0[\t-~]){2}"), "utf-16-be"))
PYTHON_ONLY_JSON = "holds values that only Python's JSON reader accepts, such as NaN"

STRAY_WHITE_SPACE = "has blank lines, spaces at line ends, or old Mac line ends"

HEAD_BYTES = 512

_SIGNATURES = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the file itself; run `git lfs pull` or download it again"),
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


def encoding_of(head: bytes) -> tuple[str, str | None]:
    """The codec that reads a file with this start, and how that departs from plain UTF-8."""
    for mark, encoding, quirk in _MARKS:
        if head.startswith(mark):
            return encoding, quirk
    for pattern, encoding in _BARE_UTF16:
        if pattern.match(head):
            return encoding, "is saved as UTF-16"
    return "utf-8", None


def read_all(blob: Blob, limit: int = limits.MAX_DOCUMENT_BYTES) -> bytes:
    limits.refuse_above(limit, blob.size, "bytes", blob.name)
    # Parsing takes several times a file's size in memory, too much to spend on one that was never filled in.
    if blob.size > limits.MAX_TABLE_BYTES and not any(blob.read(blob.size - 16, 16)):
        raise ReadError(blob.name, "it ends in zero bytes, as an unfinished download does")
    return blob.read(0, blob.size)


def read_text(blob: Blob, limit: int = limits.MAX_DOCUMENT_BYTES, keep_line_ends: bool = False) -> Parsed:
    """Line ends become `\\n`, as in Python's text mode, which is how transformers reads these files."""
    data = read_all(blob, limit)
    if data.startswith(b"version https://git-lfs"):
        raise ReadError(blob.name, describe_foreign(data[:HEAD_BYTES]) or "a Git LFS pointer")
    encoding, quirk = encoding_of(data)
    text = _decode(data, encoding, blob)
    return Parsed(text if keep_line_ends else text.replace("\r\n", "\n").replace("\r", "\n"), quirk)


def read_json(blob: Blob) -> Parsed:
    import orjson

    data = read_all(blob)
    encoding, quirk = encoding_of(data)
    try:
        value = orjson.loads(_decode(data, encoding, blob) if quirk else data)
    except orjson.JSONDecodeError:
        value, quirk = _read_as_python_does(data, encoding, blob), quirk or PYTHON_ONLY_JSON
    if _is_too_deep(value):
        raise _too_deep(blob)
    return Parsed(value, quirk)


def read_json_object(blob: Blob) -> Parsed:
    parsed = read_json(blob)
    if not isinstance(parsed.value, dict):
        raise ReadError(blob.name, "JSON, but not an object")
    return parsed


def _read_as_python_does(data: bytes, encoding: str, blob: Blob) -> Any:
    if foreign := describe_foreign(data[:HEAD_BYTES]):
        raise ReadError(blob.name, foreign)
    text = _decode(data, encoding, blob)
    try:
        return json.loads(text)
    except RecursionError:
        raise _too_deep(blob) from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno:,}, column {error.colno:,}"
        rest = text[error.pos :].rstrip()
        if error.msg.startswith("Unterminated") or (len(rest) < 6 and not rest.endswith("}")):
            raise ReadError(blob.name, f"truncated JSON: it breaks off at {place}") from error
        raise ReadError(blob.name, f"invalid JSON at {place}: {error.msg.lower()}") from error
    except ValueError as error:
        raise ReadError(blob.name, "invalid JSON: a number is too long") from error


def _decode(data: bytes, encoding: str, blob: Blob) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if error.end >= len(data):
            raise ReadError(blob.name, "truncated: it ends in the middle of a character") from error
        line = data.count(b"\n", 0, error.start) + 1
        cause = f"byte 0x{data[error.start]:02x} on line {line:,} is not UTF-8; save the file as UTF-8"
        raise ReadError(blob.name, cause) from error


def _too_deep(blob: Blob) -> ReadError:
    return ReadError(blob.name, f"JSON nested past the limit of {limits.MAX_JSON_DEPTH} levels")


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(limits.MAX_JSON_DEPTH):
        if not level:
            return False
        level = [child for parent in level for child in _containers_in(parent)]
    return bool(level)


def _containers_in(parent: Any) -> Iterable[Any]:
    """Passes at C speed settle the usual cases: a long column of leaves, or of pairs, for which one can stand."""
    kinds = set(map(type, _children([parent])))
    if kinds == {list} and {list, dict}.isdisjoint(map(type, chain.from_iterable(_children([parent])))):
        return [[]]
    return () if kinds.isdisjoint((list, dict)) else [c for c in _children([parent]) if type(c) in (list, dict)]


def _children(containers: list[Any]) -> Iterable[Any]:
    return chain.from_iterable(item.values() if type(item) is dict else item for item in containers)


def describe_foreign(head: bytes) -> str | None:
    if not head:
        return "the file is empty"
    if not head.strip() and len(head) < HEAD_BYTES:
        return "the file is empty but for white space"
    return next((description for pattern, description in _SIGNATURES if re.match(pattern, head)), None)
