"""Serialises an edited GGUF: its header, its tensors, or the metadata of a converter's `gguf.GGUFWriter`."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tokcheck.fix.storage import disk
from tokcheck.fix.storage.refusals import CHANGED_SINCE_READ
from tokcheck.model import limits
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob, MemoryBlob
from tokcheck.model.errors import ReadError, WriteError
from tokcheck.model.gguf import STRUCT_CODES, Field, GgufType, Header, TensorInfo
from tokcheck.model.tensor_edit import ReorderRows
from tokcheck.readers.gguf_header import MAGIC, read_header
from tokcheck.readers.gguf_shards import TENSOR_COUNT_KEY
from tokcheck.readers.live import first_shard
from tokcheck.runtimes.network.decoding import to_floats
from tokcheck.runtimes.network.ggml import byte_size
from tokcheck.runtimes.network.tensors import Plane, StoredTensor
from tokcheck.runtimes.registry import resolve

PADDING_KEY = "tokcheck.padding"
_pack_length = struct.Struct("<Q").pack

_F32 = 0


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
        """The header, padded so that the tensor data starts at exactly `length`. None if it does not fit."""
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
    """Reads all bytes before the tensor data. Raises if they have changed since `original` was read."""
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
    """None if nothing changes. Keys that were not edited keep the bytes that they have in `head`."""
    old: Header = original.content
    new: Header = edited.content
    if new is old:
        return None
    if old.tensors and new.alignment != old.alignment:
        raise WriteError(original.path, "general.alignment cannot change: the tensors are laid out for it")
    kept = {key: head[slice(*field.span)] for key, field in old.metadata.items() if field.span and key != PADDING_KEY}
    entries = [
        # A field that has a span may have been copied from another key or file, so it must be the same object.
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
            # Only such large arrays can exceed a limit of our reader, and we must be able to read what we write.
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


def tensor_patches(original: Artifact, edited: Artifact) -> Iterator[tuple[Blob, int, bytes]]:
    """Yields the file, offset and new bytes of each edited tensor, so that only one is in memory at a time."""
    if edited.renamed_tensors:
        original = replace(original, renamed_tensors=edited.renamed_tensors)
    for name in dict(edited.tensor_edits):
        old, new = resolve(original).tensors.get(name), resolve(edited).tensors[name]
        if old is not None and len(old.shape) == 1:
            yield old.planes[0].blob, old.planes[0].offset, to_floats(old.type_name, new.values())
        elif old is not None:
            # A tensor that takes another's bytes is read from that one's planes.
            for place, source in zip(old.planes, new.planes, strict=True):
                yield place.blob, place.offset, _reordered(new, source)


def _reordered(tensor: StoredTensor, plane: Plane) -> bytes:
    data = plane.read(list(range(tensor.row_count)))
    for change in tensor.changes:
        if isinstance(change, ReorderRows):
            data = data.reshape(tensor.shape[0], -1)[list(change.order)]
        else:
            data = data.reshape(tensor.width, tensor.row_count, -1).swapaxes(0, 1)
    return data.tobytes()


def with_added_tensors(original: Artifact, edited: Artifact, data_size: int) -> tuple[Artifact, bytes]:
    """The GGUF with its new vectors listed, and the bytes that must follow its `data_size` bytes of tensor data."""
    names = [name for name in dict(edited.tensor_edits) if name not in resolve(original).tensors]
    if not names:
        return edited, b""
    header: Header = edited.content
    end = max((tensor.offset + (byte_size(tensor) or 0) for tensor in header.tensors), default=0)
    if data_size > end + -end % header.alignment:
        raise WriteError(original.path, "it has bytes after its last tensor, so no tensor can be added")
    appendix, tensors = bytes(-data_size % header.alignment), list(header.tensors)
    for name in names:
        values = resolve(edited).tensors[name].values()
        tensors.append(TensorInfo(name, values.shape, _F32, data_size + len(appendix)))
        appendix += to_floats("F32", values) + bytes(-values.nbytes % header.alignment)
    metadata = dict(header.metadata)
    if (total := metadata.get(TENSOR_COUNT_KEY)) and type(total.value) is int:
        metadata[TENSOR_COUNT_KEY] = replace(total, value=total.value + len(names), span=None)
    return replace(edited, content=replace(header, metadata=metadata, tensors=tuple(tensors))), appendix


def update_writer(writer: Any, original: Artifact, edited: Artifact) -> None:
    """A converter may bring its own copy of `gguf`, so the classes are taken from the writer's existing entries."""
    entries, before, after = first_shard(writer), original.content.metadata, edited.content.metadata
    sample = next(iter(entries.values()))
    make_type = type(sample.type)
    for key in before.keys() - after.keys():
        del entries[key]
    for key, field in after.items():
        if field is not before.get(key):
            entries[key] = type(sample)(value=_writer_value(field), type=make_type(field.type))
            if field.item_type is not None and hasattr(sample, "sub_type"):
                entries[key].sub_type = make_type(field.item_type)


def _writer_value(field: Field) -> Any:
    if field.type is GgufType.STRING:
        return _writer_text(field.value)
    if field.item_type is GgufType.STRING:
        return list(map(_writer_text, field.value))
    return bytes(field.value) if field.item_type is GgufType.UINT8 else field.value


def _writer_text(text: str) -> str | bytes:
    """The writer raises on text that is not valid UTF-8, so such text is given to it as bytes."""
    return text if text.isprintable() else text.encode("utf-8", "surrogateescape")
