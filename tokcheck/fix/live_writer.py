"""Puts edited metadata back into a `gguf.GGUFWriter`, using the classes of that writer's own `gguf`."""

from __future__ import annotations

from typing import Any

from tokcheck.model.artifact import Artifact
from tokcheck.model.gguf import Field, GgufType
from tokcheck.readers.live import first_shard


def update_writer(writer: Any, original: Artifact, edited: Artifact) -> None:
    entries, before, after = first_shard(writer), original.content.metadata, edited.content.metadata
    sample = next(iter(entries.values()))
    make_type = type(sample.type)
    for key in before.keys() - after.keys():
        del entries[key]
    for key, field in after.items():
        if field is not before.get(key):
            entries[key] = type(sample)(value=_value(field), type=make_type(field.type))
            if field.item_type is not None and hasattr(sample, "sub_type"):
                entries[key].sub_type = make_type(field.item_type)


def _value(field: Field) -> Any:
    if field.type is GgufType.STRING:
        return _text(field.value)
    if field.item_type is GgufType.STRING:
        return list(map(_text, field.value))
    return bytes(field.value) if field.item_type is GgufType.UINT8 else field.value


def _text(text: str) -> str | bytes:
    """The writer encodes strictly, so text that is not UTF-8 goes in as bytes."""
    return text if text.isprintable() else text.encode("utf-8", "surrogateescape")
