"""The fields of a tokenizer file beside its tables, and those in which two files of one format differ."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tokcheck.compare.fields import ABSENT, FieldDifference, field_differences
from tokcheck.knowledge.gguf_keys import DEPRECATED_ROLE_KEYS
from tokcheck.model import gguf
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import SAMPLE_COUNT
from tokcheck.readers.tokenizer_json import is_version_2
from tokcheck.runtimes.runtime import Model

# Other rules compare these by what they do.
_JSON_WITH_RULES = ("added_tokens", "decoder", "post_processor", "model")
_JSON_MODEL_WITH_RULES = ("type", "vocab", "merges")
_GGUF_WITH_RULES = {
    *(gguf.MODEL_KEY, gguf.PRE_KEY, gguf.TOKENS_KEY, gguf.TYPES_KEY, gguf.SCORES_KEY, gguf.MERGES_KEY),
    *gguf.ROLE_KEYS.values(),
    *DEPRECATED_ROLE_KEYS.values(),
    *(gguf.FLAG_KEYS[name] for name in ("add_bos", "add_eos", "add_space_prefix")),
}
# sentencepiece needs the rest of `trainer_spec` only while it trains.
_TRAINER_FIELDS_IN_USE = ("byte_fallback", "treat_whitespace_as_suffix", "unk_surface")
_NORMALIZER_FIELDS_IN_USE = (
    "precompiled_charsmap",
    "add_dummy_prefix",
    "remove_extra_whitespaces",
    "escape_whitespaces",
)
# These change a token's offsets in the text, which no model sees.
_HARMLESS = ("trim_offsets",)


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
    found = field_differences(_FIELDS[one.format](one), _FIELDS[other.format](other))
    return [it for it in found if it.path[-1] not in _HARMLESS and not _is_only_left_out(it)]


def described(reference: Model, candidate: Model, stage: str) -> list[str]:
    """The fields that differ under one top-level key, in words."""
    return [str(it) for it in differing_fields(reference, candidate) if it.path[0] == stage][:SAMPLE_COUNT]


def _is_only_left_out(difference: FieldDifference) -> bool:
    """Versions of `tokenizers` differ in which of a model's unused options they write, and how."""
    is_option = difference.path[0] == "model" and difference.path[-1] != "unk_id"
    unset = (ABSENT, None, False, "") if is_option else (ABSENT, None)
    return difference.expected in unset and difference.found in unset


def _of_json(artifact: Artifact) -> Mapping[str, Any]:
    document = artifact.content
    options = {key: value for key, value in document["model"].items() if key not in _JSON_MODEL_WITH_RULES}
    return {**{key: value for key, value in document.items() if key not in _JSON_WITH_RULES}, "model": options}


def _of_sentencepiece(artifact: Artifact) -> Mapping[str, Any]:
    in_use = {
        "trainer_spec": _TRAINER_FIELDS_IN_USE,
        "normalizer_spec": _NORMALIZER_FIELDS_IN_USE,
        "denormalizer_spec": ("precompiled_charsmap",),
    }
    proto = artifact.content
    return {spec: {name: getattr(getattr(proto, spec), name) for name in names} for spec, names in in_use.items()}


def _of_gguf(artifact: Artifact) -> Mapping[str, Any]:
    return {
        key: found.value
        for key, found in artifact.content.metadata.items()
        if key.startswith("tokenizer.") and not key.startswith(gguf.TEMPLATE_KEY) and key not in _GGUF_WITH_RULES
    }


_FIELDS: dict[Format, Callable[[Artifact], Mapping[str, Any]]] = {
    Format.TOKENIZER_JSON: _of_json,
    Format.SENTENCEPIECE: _of_sentencepiece,
    Format.GGUF: _of_gguf,
}
