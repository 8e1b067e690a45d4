"""Describes edits of tensors."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.model.artifact import Artifact
from tokcheck.model.display import count, listing
from tokcheck.model.tensor_edit import ReorderRows, SetValues, TensorChange
from tokcheck.runtimes.network.dispatch import tensors_in

PLACE_PREFIX = "tensor "


def in_tensors(before: Artifact, after: Artifact) -> Iterator[tuple[str, str | None, str]]:
    """One line for all the tensors that change alike."""
    groups: dict[tuple[str | None, str], list[str]] = {}
    for name, change in after.tensor_edits[len(before.tensor_edits) :]:
        groups.setdefault(_described(change, name in tensors_in(before)), []).append(name)
    yield from ((PLACE_PREFIX + listing(names, 1), *words) for words, names in groups.items())


def _described(change: TensorChange, existed: bool) -> tuple[str | None, str]:
    if isinstance(change, SetValues):
        return "other values" if existed else None, count(change.values, "value")
    if isinstance(change, ReorderRows):
        return "rows as stored", "rows reordered"
    return "values as stored", f"values {change.amount:+g}"
