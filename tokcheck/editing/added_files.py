"""Gives a folder a whole file: a tokenizer, a config or a template."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import EditError


def has_file(folder: Artifact, name: str) -> bool:
    """A file that cannot be read counts, such as a Git LFS pointer. So does one whose name differs only in case."""
    names = (*getattr(folder.source, "files", ()), *folder.parts, *folder.unreadable)
    return name.lower() in map(str.lower, names)


def with_file(folder: Artifact, name: str, part: Artifact) -> Artifact:
    if folder.format is not Format.FOLDER:
        raise EditError(f"{name} can be added only to a folder")
    if name in folder.parts and name != folder.main_file:
        return replace(folder, parts={**folder.parts, name: replace(part, path=folder.parts[name].path)})
    if has_file(folder, name):
        raise EditError(f"there is already a {name}")
    added = {name: replace(part, path=f"{folder.path}/{name}")}
    # A tokenizer.json takes over as the file that decides the ids.
    is_main = part.format is Format.TOKENIZER_JSON
    return replace(folder, parts={**added, **folder.parts} if is_main else {**folder.parts, **added})


def with_document(folder: Artifact, name: str, document: Any) -> Artifact:
    if folder.format is not Format.FOLDER:
        raise EditError(f"{name} can be written only into a folder")
    if name in folder.unreadable:
        raise EditError(f"{name} cannot be replaced: {folder.unreadable[name].cause}")
    return replace(folder, documents={**folder.documents, name: document})
