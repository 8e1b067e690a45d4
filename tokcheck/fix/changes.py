"""Lists what an edit changes in the files: each location, with its old and new value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, count
from operator import ne
from typing import Any

from tokcheck.model import display
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.gguf import TYPES_KEY, Field
from tokcheck.model.report import Change
from tokcheck.model.tensor_edit import CopyOf, ReorderRows, SetValues, TensorChange, Transpose
from tokcheck.model.vocab import Kind
from tokcheck.readers.adapter import quirks_of, side_files_of
from tokcheck.readers.safetensors import INDEX_FILE, weights_of
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model

Difference = tuple[str, Any, Any]  # location, old value, new value
_MOST_ITEMS = 6
_LONGEST_TEXT = 80


class ChangeOfTensors(Change):
    """A change to tensor data, which is written only to a copy and never in place."""


def changes_between(before: Model, after: Model, rule: str | None, safe: bool) -> list[Change]:
    return [
        kind(path=before.path, location=location, old=_summarised(old), new=_summarised(new), rule=rule, safe=safe)
        for kind, differences in ((Change, _in_artifact), (ChangeOfTensors, _in_tensors))
        for location, old, new in differences(before.artifact, after.artifact)
    ]


def _in_artifact(before: Artifact, after: Artifact) -> Iterator[Difference]:
    if before is after:
        return
    if before.format is Format.GGUF:
        yield from _in_metadata(before.content.metadata, after.content.metadata)
        if before.modelfile and after.modelfile:
            yield from _in_value("PARAMETER stop", before.modelfile.stops, after.modelfile.stops)
            for name in ("TEMPLATE", "RENDERER", "PARSER"):
                yield from _in_value(name, before.modelfile.last(name), after.modelfile.last(name))
    elif before.format is Format.FOLDER:
        for name, part in after.parts.items():
            if name not in before.parts:
                yield name, None, f"a new file with {display.count(len(part.vocab or ()), 'token')}"
        files = [(name, _in_artifact(part, after.parts[name])) for name, part in before.parts.items()]
        old_files, new_files = side_files_of(before), side_files_of(after)
        for name in {**old_files, **new_files}:
            old, new = old_files.get(name), new_files.get(name)
            if name == INDEX_FILE:
                old = weights_of(before).index_document if old is not new else new
            files.append((name, iter([*_in_value("", old, new)] or [*_in_json_text("", old, new)])))
        yield from ((f"{name}, {at}" if at else name, old, new) for name, found in files for at, old, new in found)
    else:
        yield from _in_value("", _as_data(before), _as_data(after))
    for name in quirks_of(before).keys() - quirks_of(after).keys():
        yield name, f"a file that {quirks_of(before)[name]}", "plain UTF-8"


def _in_json_text(place: str, old: Any, new: Any) -> Iterator[Difference]:
    """Finds the differences that `_in_value` misses because Python sees none: 2.0 and 2, or null and a missing key."""
    if old is new:
        return
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key, value in old.items():
            at = f"{place}.{key}" if place else key
            yield from _in_json_text(at, value, new[key]) if key in new else [(at, "null", None)]
    elif repr(old) != repr(new):
        yield place, old, new


def _as_data(artifact: Artifact) -> Any:
    if artifact.format is not Format.SENTENCEPIECE:
        return artifact.content
    proto, vocab = artifact.content, artifact.vocab
    assert vocab is not None
    specs = {name: getattr(proto, name).ListFields() for name in ("trainer_spec", "normalizer_spec")}
    return {
        "pieces": {"piece": vocab.texts, "type": [Kind(kind).name for kind in vocab.kinds], "score": vocab.scores},
        **{name: {field.name: str(value) for field, value in fields} for name, fields in specs.items()},
    }


def _in_metadata(before: Mapping[str, Field], after: Mapping[str, Field]) -> Iterator[Difference]:
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if old is new:
            continue
        if old and new and old.type_name != new.type_name:
            yield f"{key} (type)", old.type_name, new.type_name
        for at, was, now in _in_value(key, old and old.value, new and new.value):
            yield (at, _type_name(was), _type_name(now)) if key == TYPES_KEY else (at, was, now)


def _type_name(value: Any) -> Any:
    return Kind(value).name if value in range(len(Kind)) else value


def _in_value(place: str, old: Any, new: Any) -> Iterator[Difference]:
    if old is new or (old == new and type(old) is type(new)):
        return
    if isinstance(new, Mapping) and (isinstance(old, Mapping) or (old is None and not place)):
        old = old or {}
        keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
        if len(keys) > _MOST_ITEMS:
            yield place, display.count(old, "key"), f"{display.count(new, 'key')}, {len(keys):,} changed"
            return
        for key in keys:
            yield from _in_value(f"{place}.{key}" if place else key, old.get(key), new.get(key))
    elif isinstance(old, list) and isinstance(new, list) and not _is_short(old):
        yield from _in_list(place, old, new)
    else:
        yield place, old, new


def _in_list(place: str, old: Sequence[Any], new: Sequence[Any]) -> Iterator[Difference]:
    changed = [*compress(count(), map(ne, old, new)), *range(min(len(old), len(new)), max(len(old), len(new)))]
    if len(changed) > _MOST_ITEMS:
        yield place, display.count(old, "item"), f"{display.count(new, 'item')}, {len(changed):,} changed"
        return
    for index in changed:
        yield from _in_value(f"{place}[{index}]", *(side[index] if index < len(side) else None for side in (old, new)))


def _is_short(items: Sequence[Any]) -> bool:
    return len(items) <= _MOST_ITEMS and not any(isinstance(item, Mapping) for item in items)


def _summarised(value: Any) -> Any:
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return f"{display.shorten(value, 50)} ({display.count(value, 'character')})"
    if isinstance(value, list) and not _is_short(value):
        return display.count(value, "item")
    if isinstance(value, Mapping):
        return _summarised(str(value.get("content") or value.get("type") or display.count(value, "key")))
    return value


def _in_tensors(before: Artifact, after: Artifact) -> Iterator[Difference]:
    """Tensors that change in the same way share one entry."""
    if renamed := [it for it in after.renamed_tensors.items() if it not in before.renamed_tensors.items()]:
        yield f"the names of {display.count(renamed, 'tensor')}, such as", *renamed[0]
    groups: dict[tuple[str | None, str], list[str]] = {}
    for name, change in after.tensor_edits[len(before.tensor_edits) :]:
        groups.setdefault(_described(change, name in resolve(before).tensors), []).append(name)
    yield from ((f"tensor {display.listing(names, 1)}", *words) for words, names in groups.items())


def _described(change: TensorChange, existed: bool) -> tuple[str | None, str]:
    if isinstance(change, SetValues):
        return "other values" if existed else None, display.count(change.values, "value")
    if isinstance(change, CopyOf):
        return "another tensor's values", "its own values"
    if isinstance(change, Transpose):
        return "values as stored", "transposed"
    if isinstance(change, ReorderRows):
        return "rows as stored", "rows reordered"
    return "values as stored", f"values {change.amount:+g}"
