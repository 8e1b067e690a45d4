"""Values in a folder's configs whose meaning is plain, written in a form that transformers does not take."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, solo_rule
from tokcheck.model.artifact import Artifact
from tokcheck.model.display import SAMPLE_COUNT, listing
from tokcheck.model.edit import Edit
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.numbers import SIZE_KEYS, whole_number
from tokcheck.runtimes.runtime import Loaded

_DECODER = "added_tokens_decoder"


class _Mistyped(NamedTuple):
    file: str
    key: str
    right: Any
    harm: str
    is_fatal: bool = False


@solo_rule(Stage.CONTAINER, [needs.FOLDER], on_reference=True)
def value_mistyped(model: Loaded) -> Iterator[Fault]:
    """A config holds a value as a JSON type that transformers does not take for it.

    Harm: the tokenizer or the model does not load. It is a warning where one major version still loads it.
    Example: `"eos_token_id": "2"`, `"vocab_size": 32000.0`, or a token object that lacks `"__type": "AddedToken"`.
    Fix: write the same value as the right type (safe).
    """
    folder = model.artifact
    groups: dict[tuple[str, str], list[_Mistyped]] = {}
    for item in (*_numbers(folder), *_tokens(folder), *_added_ids(folder)):
        groups.setdefault((item.file, item.harm), []).append(item)
    for (file, harm), items in groups.items():
        forms = [f"{item.key} should be {json.dumps(item.right)}" for item in items if not _is_object(item.right)]
        yield Fault(
            f"{file} holds {listing([item.key for item in items], 3)} as the wrong type: {harm}",
            f"{file}, {items[0].key}",
            "error" if items[0].is_fatal else "warning",
            help="`tokcheck fix` writes the same values in the form that transformers saves",
            notes=forms[:SAMPLE_COUNT],
            # A dot in a token's text would be taken for a step of the path.
            edits=[
                Edit("key", i.right, f"{file}:{i.key}") for i in items if file != names.ADDED_TOKENS or _is_plain(i)
            ],
        )


def _is_object(value: Any) -> bool:
    return value is None or isinstance(value, Mapping)


def _is_plain(item: _Mistyped) -> bool:
    return set(item.key).isdisjoint(".:")


def _numbers(folder: Artifact) -> Iterator[_Mistyped]:
    for file, prefix, section in claims.model_sections(folder):
        for key, value in section.items():
            if file == names.CONFIG and (key in SIZE_KEYS or key in ("bos_token_id", "eos_token_id", "pad_token_id")):
                right = _integers(value, may_be_list=key == "eos_token_id" or key in SIZE_KEYS)
                if right is not None and repr(right) != repr(value):
                    yield _Mistyped(file, prefix + key, right, "transformers 5 refuses the config")
            elif key in ("bos_token_id", "eos_token_id", "pad_token_id"):
                right = _integers(value, may_be_list=True)
                if right is not None and right != value:
                    yield _Mistyped(file, key, right, "`generate` fails on an id that is text", is_fatal=True)


def _integers(value: Any, may_be_list: bool) -> int | list[int | None] | None:
    if not isinstance(value, list):
        # An integer past 64 bits is parsed as a float, so there the written form is unknown.
        return None if isinstance(value, float) and abs(value) >= 2**63 else whole_number(value)
    numbers = [whole_number(item) for item in value]
    if None in numbers:
        return None
    return numbers if may_be_list else numbers[0] if len(numbers) == 1 else None


def _tokens(folder: Artifact) -> Iterator[_Mistyped]:
    file, harm = names.TOKENIZER_CONFIG, "transformers cannot load the tokenizer"
    config = folder.document(file)
    overridden = {} if _DECODER in config else folder.document(names.SPECIAL_TOKENS_MAP)
    for key in (f"{role}_token" for role in claims.NAMED_ROLES):
        token = config.get(key)
        if isinstance(token, Mapping) and claims.token_text(token) and "__type" not in token and key not in overridden:
            yield _Mistyped(file, key, {"__type": "AddedToken", **token}, harm, is_fatal=True)
    decoder = config.get(_DECODER, {})
    if decoder is None:
        yield _Mistyped(file, _DECODER, None, harm, is_fatal=True)
    for key, entry in decoder.items() if isinstance(decoder, Mapping) else ():
        if isinstance(entry, str) and key.isdecimal():
            right = {"content": entry, "special": entry in claims.special_texts(folder), **_written(folder, entry)}
            yield _Mistyped(file, f"{_DECODER}.{key}", right, harm, is_fatal=True)
    if config.get("extra_special_tokens", {}) is None:
        yield _Mistyped(file, "extra_special_tokens", {}, "transformers 4 cannot load the tokenizer")


def _written(folder: Artifact, text: str) -> dict[str, Any]:
    """The flags that tokenizer.json gives an added token."""
    document = folder.main.content
    entries = (document.get("added_tokens") or ()) if isinstance(document, Mapping) else ()
    found: Mapping[str, Any] = next((entry for entry in entries if entry["content"] == text), {})
    return {key: value for key, value in found.items() if key != "id"}


def _added_ids(folder: Artifact) -> Iterator[_Mistyped]:
    if _DECODER not in folder.document(names.TOKENIZER_CONFIG):
        for text, value in folder.document(names.ADDED_TOKENS).items():
            if isinstance(value, str) and (number := whole_number(value)) is not None:
                yield _Mistyped(names.ADDED_TOKENS, text, number, "transformers 4 cannot load the tokenizer")
