"""Spells an edited GGUF header. Untouched keys keep the bytes that the file has for them."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from dataclasses import dataclass

from tokcheck.fix import disk
from tokcheck.fix.written import CHANGED_SINCE_READ
from tokcheck.model import limits
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob, MemoryBlob
from tokcheck.model.errors import ReadError, WriteError
from tokcheck.model.gguf import STRUCT_CODES, Field, GgufType, Header, TensorInfo
from tokcheck.readers.gguf_header import MAGIC, read_header

PADDING_KEY = "tokcheck.padding"
_pack_length = struct.Struct("<Q").pack


@dataclass(frozen=True)
class NewHeader:
    version: int
    entries: list[bytes]  # without the padding key
    tensors: list[bytes]
    alignment: int

    def compact(self, is_aligned: bool = True) -> bytes:
        header = self._joined(self.entries)
        return header + bytes(-len(header) % self.alignment if is_aligned else 0)

    def filling(self, length: int) -> bytes | None:
        """A header after which the tensor data starts at exactly `length`, if there is one."""
        header = self._joined(self.entries)
        gap = length - len(header)
        if gap >= self.alignment:
            spaces = gap - len(_entry(PADDING_KEY, Field(GgufType.STRING, "")))
            # One byte is the shortest value, and fits a gap that is too narrow for a string.
            filler = Field(GgufType.STRING, " " * spaces) if spaces >= 0 else Field(GgufType.UINT8, 0)
            header = self._joined([*self.entries, _entry(PADDING_KEY, filler)])
        return header.ljust(length, b"\0") if 0 <= length - len(header) < self.alignment else None

    def _joined(self, entries: list[bytes]) -> bytes:
        counts = struct.pack("<IQQ", self.version, len(self.tensors), len(entries))
        return b"".join([MAGIC, counts, *entries, *self.tensors])


def read_unchanged_head(fd: int, original: Artifact) -> bytes:
    """All bytes before the tensor data, provided that they still say what was read."""
    known: Header = original.content
    head = disk.read_at(fd, 0, min(known.data_start, disk.size_of(fd)))
    try:
        found = read_header(MemoryBlob(original.path, head))
    except ReadError:
        raise WriteError(original.path, CHANGED_SINCE_READ) from None
    has_same_size = isinstance(original.source, Blob) and original.source.size == disk.size_of(fd)
    # A NaN differs from itself, but its text does not.
    if not (has_same_size and _spans(found) == _spans(known) and (found == known or repr(found) == repr(known))):
        raise WriteError(original.path, CHANGED_SINCE_READ)
    return head


def new_header(original: Artifact, edited: Artifact, head: bytes) -> NewHeader | None:
    """None if it would say the same as `head`."""
    old: Header = original.content
    new: Header = edited.content
    if new is old:
        return None
    if old.tensors and new.alignment != old.alignment:
        raise WriteError(original.path, "general.alignment cannot change: the tensors are laid out for it")
    kept = {key: head[slice(*field.span)] for key, field in old.metadata.items() if field.span and key != PADDING_KEY}
    entries = [
        # A span alone proves nothing: the field may come from another key or another file.
        kept[key] if key in kept and field is old.metadata[key] else _checked_entry(original.path, key, field)
        for key, field in new.metadata.items()
        if key != PADDING_KEY
    ]
    if entries == list(kept.values()) and (new.tensors, new.repeated_keys) == (old.tensors, old.repeated_keys):
        return None
    return NewHeader(new.version, entries, [_tensor(tensor) for tensor in new.tensors], old.alignment)


def _spans(header: Header) -> list[tuple[int, int] | None]:
    return [field.span for field in header.metadata.values()]


def _checked_entry(path: str, key: str, field: Field) -> bytes:
    try:
        entry = _entry(key, field)
        if field.item_type in (GgufType.STRING, GgufType.ARRAY) and len(entry) > limits.MAX_TEXT_BYTES:
            # Only these can pass a limit of the reader, and what we write must open again.
            read_header(MemoryBlob(path, NewHeader(3, [entry], [], 1).compact()))
    except (struct.error, OverflowError, UnicodeError, TypeError, AttributeError, KeyError) as error:
        raise WriteError(path, f"the new value of {key} does not fit the type {field.type_name}") from error
    return entry


def _entry(key: str, field: Field) -> bytes:
    return _strings([key]) + struct.pack("<I", field.type) + _value(field)


def _value(field: Field) -> bytes:
    if field.type is not GgufType.ARRAY:
        return _items(field.type, [field.value])
    if field.item_type is None:
        raise TypeError("an array needs an item type")
    return struct.pack("<IQ", field.item_type, len(field.value)) + _items(field.item_type, field.value)


def _items(item_type: GgufType, items: list[object]) -> bytes:
    if item_type is GgufType.STRING:
        return _strings(items)  # type: ignore[arg-type]
    if item_type is GgufType.ARRAY:
        return b"".join(map(_value, items))  # type: ignore[arg-type]
    return struct.pack(f"<{len(items)}{STRUCT_CODES[item_type]}", *items)


def _strings(texts: Iterable[str]) -> bytes:
    encoded = (text.encode("utf-8", "surrogateescape") for text in texts)
    return b"".join([_pack_length(len(data)) + data for data in encoded])


def _tensor(tensor: TensorInfo) -> bytes:
    rank = len(tensor.dims)
    return _strings([tensor.name]) + struct.pack(f"<I{rank}QIQ", rank, *tensor.dims, tensor.ggml_type, tensor.offset)
