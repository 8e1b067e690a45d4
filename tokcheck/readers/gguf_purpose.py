"""GGUF files that accompany a model, and have no tokenizer by design."""

from __future__ import annotations

from tokcheck.model.artifact import Artifact, Format

_BY_TYPE = {"adapter": "an adapter", "mmproj": "a projector", "clip-vision": "a projector", "imatrix": "an imatrix"}
_BY_ARCHITECTURE = {"clip": "a projector", "controlvector": "a control vector"}


def accessory_kind(artifact: Artifact) -> str | None:
    if artifact.format is not Format.GGUF:
        return None
    value = artifact.content.value
    return _BY_TYPE.get(value("general.type", str)) or _BY_ARCHITECTURE.get(value("general.architecture", str))
