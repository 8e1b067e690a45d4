"""The fields of a tokenizer file beside its tables, and those in which two files of one format differ."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tokcheck.compare.fields import ABSENT, FieldDifference, field_differences
from tokcheck.knowledge import field_policies as policies
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import SAMPLE_COUNT
from tokcheck.readers.tokenizer_json import is_version_2
from tokcheck.runtimes.runtime import Model


def differing_fields(reference: Model, candidate: Model) -> list[FieldDifference]:
    """Empty unless both tokenizer files have one format."""
    one, other = reference.artifact.main, candidate.artifact.main
    if (
        one.format is not other.format
        or one.format not in _FIELDS
        or not (reference.shows("files") and candidate.shows("files"))
    ):
        return []
    if one.format is Format.TOKENIZER_JSON and is_version_2(one.content) != is_version_2(other.content):
        return []
    fields_of, policy = _FIELDS[one.format]
    return [it for it in field_differences(fields_of(one), fields_of(other), (), policy) if not _is_only_left_out(it)]


def described(reference: Model, candidate: Model, stage: str) -> list[str]:
    """The fields that differ under one top-level key, in words."""
    return [str(it) for it in differing_fields(reference, candidate) if it.path[0] == stage][:SAMPLE_COUNT]


def _is_only_left_out(difference: FieldDifference) -> bool:
    """Versions of `tokenizers` differ in which of a model's unused options they write, and how."""
    is_option = difference.path[0] == "model" and difference.path[-1] != "unk_id"
    unset = (ABSENT, None, False, "") if is_option else (ABSENT, None)
    return difference.expected in unset and difference.found in unset


def _of_json(artifact: Artifact) -> Mapping[str, Any]:
    """Leaves out the model's type and tables, so that its options are compared even between two kinds of model."""
    model = artifact.content["model"]
    options = {key: value for key, value in model.items() if not policies.TOKENIZER_JSON.ignores(f"model.{key}")}
    return {key: value for key, value in artifact.content.items() if key != "model"} | {"model": options}


def _of_sentencepiece(artifact: Artifact) -> Mapping[str, Any]:
    in_use = policies.SENTENCEPIECE_FIELDS_IN_USE.items()
    return {spec: {name: getattr(getattr(artifact.content, spec), name) for name in names} for spec, names in in_use}


def _of_gguf(artifact: Artifact) -> Mapping[str, Any]:
    stated = artifact.content.metadata.items()
    return {key: found.value for key, found in stated if not policies.GGUF_TOKENIZER.ignores(key)}


_FIELDS: dict[Format, tuple[Callable[[Artifact], Mapping[str, Any]], policies.FieldPolicy]] = {
    Format.TOKENIZER_JSON: (_of_json, policies.TOKENIZER_JSON),
    Format.SENTENCEPIECE: (_of_sentencepiece, policies.AS_WRITTEN),
    Format.GGUF: (_of_gguf, policies.GGUF_TOKENIZER),
}
