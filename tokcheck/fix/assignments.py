"""Turns the `KEY=VALUE` words of `tokcheck set` into edits."""

from __future__ import annotations

import difflib
import json
import math
import os
import re
import struct
from collections.abc import Iterable
from typing import Any

from tokcheck.compare.rules.chat.markers import nearest_token
from tokcheck.knowledge.gguf_keys import EXPECTED_TYPES
from tokcheck.model import limits
from tokcheck.model.artifact import Format
from tokcheck.model.display import listing, quote
from tokcheck.model.edit import ADDED_ENDS, Edit, Row, SettingName, TableChange
from tokcheck.model.errors import UsageError
from tokcheck.model.gguf import FLAG_KEYS, PRE_KEY, ROLE_KEYS, STRUCT_CODES, TEMPLATE_KEY, Field, GgufType
from tokcheck.model.spelling import spell
from tokcheck.model.vocab import Kind
from tokcheck.readers.claims import DEFAULT_TEMPLATE
from tokcheck.readers.text import read_text
from tokcheck.runtimes.runtime import Model
from tokcheck.sources.local import FileBlob

_FLAGS: tuple[SettingName, ...] = ("add_bos", "add_eos", "add_space_prefix", "ignore_merges")
_SHORT_NAMES = (*ROLE_KEYS, *_FLAGS, "pre", "stops", "chat_template")
# A raw key that has a short name gets the same checks.
_BY_RAW_KEY = {key: name for name, key in (ROLE_KEYS | FLAG_KEYS | {"pre": PRE_KEY}).items() if name in _SHORT_NAMES}
_KINDS = {kind.name.lower(): kind for kind in Kind if kind}

_BOOLS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
# These keys say where the tensors are, so changing one would mean moving the tensors.
_LAYOUT_KEY = re.compile(r"general\.alignment|split\..*|tokcheck\.padding")
# llama.cpp refuses an integer type under these keys, so `10000` must be stored as a float.
_FLOAT_KEY = re.compile(r".*(freq_base(_swa)?|factor|epsilon|softcapping|scale|multiplier|\.temp|\.top_p|\.min_p)")
_FLOATS = (GgufType.FLOAT32, GgufType.FLOAT64)


def parse_assignment(model: Model, word: str) -> Edit:
    key, has_value, text = word.partition("=")
    if not has_value or not key:
        raise UsageError(f"expected KEY=VALUE, and got {quote(word)}")
    is_gguf = model.artifact.format is Format.GGUF
    name = _BY_RAW_KEY.get(key, key.replace(TEMPLATE_KEY, "chat_template", 1) if is_gguf else key)
    head, _, rest = name.partition(".")
    if name in ROLE_KEYS:
        return Edit(name, _token_id(model, text) if text else None)
    for flag in _FLAGS:
        if name == flag:
            if not text and is_gguf and flag in FLAG_KEYS:
                return Edit("key", None, FLAG_KEYS[flag])
            token_id = model.id_of(ADDED_ENDS[flag]) if flag in ADDED_ENDS else None
            return Edit(flag, _parse_bool(key, text), model.text_of(token_id))
    if name == "pre":
        return Edit("pre", text) if text or not is_gguf else Edit("key", None, PRE_KEY)
    if name == "stops":
        return Edit("stops", tuple(dict.fromkeys(_token_id(model, item) for item in text.split(","))))
    if head == "chat_template" and ":" not in name:
        return Edit("template", _text_or_file(text) or None, rest or DEFAULT_TEMPLATE)
    if head == "token" and rest:
        return _rename(model, _token_id(model, rest), text)
    if head == "type" and rest:
        return Edit("kinds", {_token_id(model, rest): _kind(text)})
    if "." not in key:
        close = _closest_name(key.lower())
        hint = f"did you mean {close}?" if close else "`tokcheck set --help` lists them"
        raise UsageError(f"there is no setting named {quote(key)}; {hint}")
    return _raw_edit(model, key, _text_or_file(text))


def _closest_name(key: str) -> str | None:
    """To difflib, `eso` is as close to `eot` as to `eos`, so a name with the very same letters comes first."""
    reordered = [name for name in _SHORT_NAMES if sorted(name) == sorted(key)]
    return next(iter(reordered or difflib.get_close_matches(key, _SHORT_NAMES, 1)), None)


def _token_id(model: Model, text: str) -> int:
    """Reads digits as an id, and anything else as a token's text."""
    vocab = model.vocab
    if text.isascii() and text.removeprefix("-").isdecimal():
        if len(text) > 12 or not vocab.has(int(text)):
            raise UsageError(f"{quote(text)} is not a token id: {model.path} has 0 to {len(vocab) - 1}")
        return int(text)
    found = vocab.index.get(text, vocab.index.get(spell(text, vocab.spelling)))
    if found is None:
        nearest = nearest_token(model, text)
        raise UsageError(
            f"{model.path} has no token {quote(text)}" + (f"; did you mean {quote(nearest)}?" if nearest else "")
        )
    return found


def _rename(model: Model, target: int, text: str) -> Edit:
    if not text:
        raise UsageError("a token's text cannot be empty")
    score = model.vocab.scores[target] if model.vocab.scores else 0.0
    return Edit("tokens", TableChange({target: Row(text, Kind(model.declared_kinds[target]), score)}))


def _kind(text: str) -> Kind:
    name = text.lower().replace("-", "_")
    if name not in _KINDS:
        raise UsageError(f"{quote(text)} is not a token type; choose from {listing(_KINDS, len(_KINDS))}")
    return _KINDS[name]


def value_files(words: Iterable[str]) -> list[str]:
    """The files that these assignments read their values from."""
    values = (word.partition("=")[2] for word in words)
    return [value[1:] for value in values if _names_a_file(value) and os.path.isfile(value[1:])]


def _names_a_file(value: str) -> bool:
    return value.startswith("@") and not value.startswith("@@")


def _text_or_file(text: str) -> str:
    """`@FILE` is the file's text, and `@@` a literal `@`."""
    if not _names_a_file(text):
        return text.removeprefix("@")
    content: str = read_text(FileBlob(text[1:]), limits.MAX_TEXT_BYTES).value
    if not content:
        raise UsageError(f"{text[1:]} is empty; to delete a value, leave it out after the `=`")
    return content


def _parse_bool(key: str, text: str) -> bool:
    if text.lower() not in _BOOLS:
        raise UsageError(f"{key} takes true or false, not {quote(text)}")
    return _BOOLS[text.lower()]


def _raw_edit(model: Model, key: str, text: str) -> Edit:
    """For a GGUF key, or `FILE:dotted.path` in a folder. An empty value deletes the key."""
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
        return _parse_bool(key, text)
    code = "<" + STRUCT_CODES[value_type]
    try:
        (value,) = struct.unpack(code, struct.pack(code, float(text) if value_type in _FLOATS else int(text)))
    except (ValueError, OverflowError, struct.error):
        value = math.nan
    if not math.isfinite(value):
        raise UsageError(f"{key} is a {value_type.name}, which cannot hold {quote(text)}")
    return value
