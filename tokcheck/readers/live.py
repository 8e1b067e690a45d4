"""Reads objects in memory. They are recognised by their attributes, since converters bundle their own libraries."""

from __future__ import annotations

import json
import tempfile
from array import array
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob, Folder, MemoryBlob
from tokcheck.model.errors import ReadError
from tokcheck.model.gguf import Field, GgufType, Header, TensorInfo
from tokcheck.readers import sentencepiece_model, tokenizer_json
from tokcheck.readers.detect import read_file
from tokcheck.readers.folder import read_folder
from tokcheck.sources.local import FileBlob


def has_shape(thing: object, *names: str) -> bool:
    return all(hasattr(thing, name) for name in names)


def is_gguf_writer(thing: object) -> bool:
    return has_shape(thing, "kv_data", "tensors", "write_header_to_file")


def is_transformers_tokenizer(thing: object) -> bool:
    return has_shape(thing, "save_pretrained", "convert_tokens_to_ids")


def read_object(thing: Any) -> Artifact | None:
    """None for an object of no known library."""
    name = f"<{type(thing).__name__}>"
    if is_gguf_writer(thing):
        return _from_writer(thing, str(getattr(thing, "path", None) or name))
    if has_shape(thing, "fields", "tensors", "data") and getattr(thing.data, "filename", None):  # a GGUFReader
        return read_file(FileBlob(str(thing.data.filename)))
    if is_transformers_tokenizer(thing):
        return read_folder(Folder(name, files_of_tokenizer(thing)))
    if has_shape(thing, "serialized_model_proto"):
        return sentencepiece_model.read_sentencepiece(MemoryBlob(name, thing.serialized_model_proto()))
    if has_shape(thing, "to_str", "pre_tokenizer"):
        return tokenizer_json.from_document(name, json.loads(thing.to_str()))
    return None


def files_of_tokenizer(tokenizer: Any) -> dict[str, Callable[[], Blob]]:
    """What `save_pretrained` writes. Every class and version has it, and those files are what gets shipped."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            tokenizer.save_pretrained(scratch)
        except Exception as error:
            raise ReadError(f"<{type(tokenizer).__name__}>", f"it cannot be saved: {error}") from error
        paths = [path for path in Path(scratch).rglob("*") if path.is_file()]
        contents = {path.relative_to(scratch).as_posix(): path.read_bytes() for path in paths}
    return {file: partial(MemoryBlob, file, data) for file, data in contents.items()}


def first_shard(writer: Any) -> dict[str, Any]:
    """The writer's metadata. Old versions of `gguf` keep one dictionary, and newer ones keep one for each shard."""
    keys: dict[str, Any] = writer.kv_data if isinstance(writer.kv_data, dict) else writer.kv_data[0]
    return keys


def _from_writer(writer: Any, name: str) -> Artifact:
    metadata = {}
    for key, entry in first_shard(writer).items():
        try:
            metadata[key] = _field(GgufType(int(entry.type)), entry.value, getattr(entry, "sub_type", None))
        except (TypeError, ValueError, OverflowError, AttributeError, IndexError) as error:
            raise ReadError(name, f"the value of {key} does not fit its type") from error
    shards = [writer.tensors] if isinstance(writer.tensors, dict) else writer.tensors
    tensors = tuple(
        TensorInfo(tensor_name, tuple(map(int, reversed(info.shape))), int(info.dtype), 0)
        for shard in shards
        for tensor_name, info in shard.items()
    )
    return Artifact(name, Format.GGUF, Header(3, metadata, tensors))


def _field(value_type: GgufType, value: Any, item_type: Any = None) -> Field:
    """The value as it would be read back from the file."""
    if value_type is not GgufType.ARRAY:
        return Field(value_type, _items(value_type, [value])[0])
    if item_type is None:
        item_type = GgufType.UINT8 if isinstance(value, bytes) else _type_of(value[0])
    return Field(value_type, _items(GgufType(int(item_type)), value), GgufType(int(item_type)))


def _type_of(item: Any) -> GgufType:
    known = ((str | bytes | bytearray, "STRING"), (list, "ARRAY"), (float, "FLOAT32"), (bool, "BOOL"), (int, "INT32"))
    return GgufType[[name for kind, name in known if isinstance(item, kind)][0]]  # noqa: RUF015


def _items(item_type: GgufType, items: Any) -> list[Any]:
    if item_type is GgufType.STRING:
        return [item if isinstance(item, str) else bytes(item).decode("utf-8", "surrogateescape") for item in items]
    if item_type is GgufType.ARRAY:
        return [_field(item_type, item) for item in items]
    if item_type is GgufType.FLOAT32:
        return array("f", items).tolist()
    return list(map({GgufType.BOOL: bool, GgufType.FLOAT64: float}.get(item_type, int), items))
