"""Tools for planting faults. They share no code with tokcheck, so that a bug cannot hide on both sides of a test."""

import json
import mmap
import shutil
import struct
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from gguf import GGUFValueType as Type

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "fixtures"

_FORMATS = {
    Type.UINT8: "B",
    Type.INT8: "b",
    Type.UINT16: "H",
    Type.INT16: "h",
    Type.UINT32: "I",
    Type.INT32: "i",
    Type.UINT64: "Q",
    Type.INT64: "q",
    Type.FLOAT32: "f",
    Type.FLOAT64: "d",
    Type.BOOL: "?",
}
_INFERRED = {str: Type.STRING, bytes: Type.STRING, bool: Type.BOOL, int: Type.UINT32, float: Type.FLOAT32}
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Typed:
    """A GGUF value with its type spelled out. `item_type` is for arrays."""

    value: object
    type: Type
    item_type: Type | None = None


HAS_TOKENIZERS_1 = not version("tokenizers").startswith("0.")


def read_gguf(path):
    """Return the metadata. Arrays are lists; bytes that are not UTF-8 come back as surrogate escapes."""
    return {key: field.value for key, field in _read_header(path).fields.items()}


def rewrite_gguf(source, target, changes):
    """Copy a GGUF, tensors included, with its metadata changed, and return the target.

    A change is a new value, None to delete the key, a `Typed`, or a function from the old value (None if absent)
    to one of those. A plain value keeps the key's type; for a new key the type is inferred.
    """
    header = _read_header(source)
    fields = _changed(header.fields, changes)
    head = b"GGUF" + struct.pack("<IQQ", header.version, header.tensor_count, len(fields))
    head += b"".join(_pack_field(key, field) for key, field in fields.items()) + header.tensor_table
    if header.tensor_count:
        # The source's alignment, even if the key was changed: tensor offsets were laid out for it.
        head += bytes(-len(head) % header.alignment)
    target = Path(target)
    partial = target.with_name(target.name + ".partial")
    with open(source, "rb") as old, open(partial, "wb") as new:
        new.write(head)
        old.seek(header.data_start)
        shutil.copyfileobj(old, new)
    return partial.replace(target)


def copy_folder(source, target, edits=None):
    """Make a writable copy of a folder with some files edited, and return the target.

    An edit is a function that changes the parsed JSON in place, the new text or bytes, or None to delete the file.
    """
    source, target = Path(source), Path(target)
    target.mkdir(parents=True, exist_ok=True)
    for file in source.rglob("*"):
        if file.is_file():
            _write(target / file.relative_to(source), file.read_bytes())
    for name, edit in (edits or {}).items():
        _edit_file(target / name, edit)
    return target


def problems(report):
    """Return (rule, severity) for each finding above a note."""
    return [(finding.rule, finding.severity) for finding in report.findings if finding.severity != "note"]


def _edit_file(path, edit):
    if edit is None:
        path.unlink()
        return
    if callable(edit):
        document = json.loads(path.read_bytes())
        edit(document)
        edit = json.dumps(document, ensure_ascii=False)
    _write(path, edit.encode() if isinstance(edit, str) else edit)


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _changed(fields, changes):
    fields = dict(fields)
    for key, change in changes.items():
        old = fields.get(key)
        new = change(old.value if old else None) if callable(change) else change
        if new is None:
            fields.pop(key, None)
        elif isinstance(new, Typed):
            fields[key] = new
        else:
            fields[key] = Typed(new, old.type, old.item_type) if old else _inferred(new)
    return fields


def _inferred(value):
    return Typed(value, Type.ARRAY if isinstance(value, list) else _INFERRED[type(value)])


def _pack_field(key, field):
    head = _pack(Type.STRING, [key]) + struct.pack("<I", field.type)
    if field.type != Type.ARRAY:
        return head + _pack(field.type, [field.value])
    item_type = _item_type(field.value[0]) if field.item_type is None else field.item_type
    return head + struct.pack("<IQ", item_type, len(field.value)) + _pack(item_type, field.value)


def _item_type(item):
    # llama.cpp wants its integer arrays signed, unlike its single integers.
    return Type.INT32 if isinstance(item, int) and not isinstance(item, bool) else _INFERRED[type(item)]


def _pack(kind, values):
    if kind != Type.STRING:
        return struct.pack(f"<{len(values)}{_FORMATS[kind]}", *values)
    encoded = (text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape") for text in values)
    return b"".join(_LENGTH.pack(len(text)) + text for text in encoded)


def _read_header(path):
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _Header(data)


class _Header:
    """One walk over a well-formed GGUF header."""

    def __init__(self, data):
        assert data[:4] == b"GGUF"
        self._data, self._at = data, 4
        self.version, self.tensor_count, field_count = self._unpack("IQQ")
        self.fields = dict(self._field() for _ in range(field_count))
        self.tensor_table = self._tensor_table()
        self.alignment = self.fields.get("general.alignment", Typed(32, Type.UINT32)).value
        self.data_start = self._at + -self._at % self.alignment

    def _field(self):
        key, kind = self._string(), Type(*self._unpack("I"))
        if kind != Type.ARRAY:
            return key, Typed(self._values(kind, 1)[0], kind)
        item_type, count = self._unpack("IQ")
        return key, Typed(self._values(Type(item_type), count), kind, Type(item_type))

    def _tensor_table(self):
        start = self._at
        for _ in range(self.tensor_count):
            self._string()
            (rank,) = self._unpack("I")
            self._unpack(f"{rank}QIQ")
        return self._data[start : self._at]

    def _values(self, kind, count):
        if kind == Type.STRING:
            return [self._string() for _ in range(count)]
        return list(self._unpack(f"{count}{_FORMATS[kind]}"))

    def _string(self):
        start = self._at + _LENGTH.size
        self._at = start + _LENGTH.unpack_from(self._data, self._at)[0]
        return self._data[start : self._at].decode("utf-8", "surrogateescape")

    def _unpack(self, layout):
        values = struct.unpack_from("<" + layout, self._data, self._at)
        self._at += struct.calcsize("<" + layout)
        return values


def writer_script(source):
    """Python that makes `writer`, a converter's GGUFWriter with the metadata of the GGUF that `source` evaluates to."""
    return f"""
import gguf, sys
writer = gguf.GGUFWriter("written.gguf", "llama")
for field in gguf.GGUFReader({source}).fields.values():
    if field.name.startswith(("tokenizer.", "llama.")):
        writer.add_key_value(field.name, field.contents(), *field.types)
"""
