"""Values for raw keys: a GGUF key, or `FILE:dotted.path` in a folder."""

from __future__ import annotations

import difflib
import json
import math
import re
import struct
from typing import Any

from tokcheck.model.artifact import Format
from tokcheck.model.display import listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.errors import UsageError
from tokcheck.model.gguf import STRUCT_CODES, Field, GgufType
from tokcheck.runtimes.llamacpp.vocab.keys import EXPECTED_TYPES
from tokcheck.runtimes.runtime import Model

_BOOLS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
# These say where tensors lie, so a new value would need them moved.
_LAYOUT_KEY = re.compile(r"general\.alignment|split\..*|tokcheck\.padding")
# llama.cpp refuses a whole number under these keys.
_FLOAT_KEY = re.compile(r".*(freq_base(_swa)?|factor|epsilon|softcapping|scale|multiplier|\.temp|\.top_p|\.min_p)")
_FLOATS = (GgufType.FLOAT32, GgufType.FLOAT64)


def parse_bool(key: str, text: str) -> bool:
    if text.lower() not in _BOOLS:
        raise UsageError(f"{key} takes true or false, not {quote(text)}")
    return _BOOLS[text.lower()]


def raw_edit(model: Model, key: str, text: str) -> Edit:
    """An empty value deletes the key."""
    if model.artifact.format is Format.GGUF:
        return _gguf_edit(model, key, text)
    file = key.rpartition(":")[0]
    files = [name for name, document in model.artifact.documents.items() if isinstance(document, dict)]
    files += [name for name, part in model.artifact.parts.items() if part.format is Format.TOKENIZER_JSON]
    if model.artifact.format is Format.FOLDER and file not in files:
        raise UsageError(f"in a folder, write {quote(key)} as FILE:KEY, where FILE is one of {listing(files, 8)}")
    try:
        return Edit("key", json.loads(text) if text else None, key)
    except ValueError:
        return Edit("key", text, key)


def _gguf_edit(model: Model, typed_key: str, text: str) -> Edit:
    key, _, type_name = typed_key.partition(":")
    metadata = model.artifact.content.metadata
    if _LAYOUT_KEY.fullmatch(key):
        raise UsageError(f"{key} describes the file's layout, and cannot be set")
    if key not in metadata and key not in EXPECTED_TYPES and not type_name:
        close = difflib.get_close_matches(key, [*metadata, *EXPECTED_TYPES], 1, 0.92)
        if close or not text:
            hint = f"; did you mean {close[0]}? To add a new key, give its type: {key}:string=..." if close else ""
            raise UsageError(f"{model.path} has no key {key}{hint}")
    if not text:
        return Edit("key", None, key)
    value_type, item_type = _type_for(key, type_name, metadata.get(key), text)
    if item_type is None:
        return Edit("key", Field(value_type, _scalar(key, value_type, text)), key)
    return Edit("key", Field(value_type, _items(key, item_type, text), item_type), key)


def _type_for(key: str, type_name: str, old: Field | None, text: str) -> tuple[GgufType, GgufType | None]:
    if type_name:
        named = GgufType.__members__.get(type_name.upper().removesuffix("[]"))
        if named is None or named is GgufType.ARRAY:
            raise UsageError(
                f"{quote(type_name)} is not a GGUF type, such as uint32, float32, bool, string or string[]"
            )
        return (GgufType.ARRAY, named) if type_name.endswith("[]") else (named, None)
    if key in EXPECTED_TYPES:
        return EXPECTED_TYPES[key]
    if old is not None:
        return old.type, old.item_type
    if text.lower() in ("true", "false"):
        return GgufType.BOOL, None
    if key.startswith("general.") and not key.startswith("general.sampling."):
        return GgufType.STRING, None
    if _FLOAT_KEY.fullmatch(key) or re.fullmatch(r"-?\d*\.\d+(e-?\d+)?|\d+e-?\d+", text):
        return GgufType.FLOAT32, None
    return GgufType.UINT32 if text.isdecimal() else GgufType.STRING, None


def _items(key: str, item_type: GgufType, text: str) -> list[Any]:
    try:
        items = json.loads(text)
    except ValueError:
        items = None
    if not isinstance(items, list) or item_type is GgufType.ARRAY:
        raise UsageError(f"{key} takes a JSON list of {item_type.name} values")
    return [_scalar(key, item_type, item if isinstance(item, str) else json.dumps(item)) for item in items]


def _scalar(key: str, value_type: GgufType, text: str) -> Any:
    if value_type is GgufType.STRING:
        return text
    if value_type is GgufType.BOOL:
        return parse_bool(key, text)
    code = "<" + STRUCT_CODES[value_type]
    try:
        (value,) = struct.unpack(code, struct.pack(code, float(text) if value_type in _FLOATS else int(text)))
    except (ValueError, OverflowError, struct.error):
        value = math.nan
    if not math.isfinite(value):
        raise UsageError(f"{key} is a {value_type.name}, which cannot hold {quote(text)}")
    return value
