"""Which tokenizer class `AutoTokenizer` picks for a folder, and the special tokens that the class adds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokcheck.knowledge.transformers import GENERIC, situation, type_family
from tokcheck.knowledge.transformers_classes import MAJORS, TokenizerClass, Version, major_of, release
from tokcheck.model.artifact import Artifact, Claim, Format
from tokcheck.model.memo import memoized
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.tokenizer_json import steps

_MOST_SENTINELS = 10_000
# Without the mistral-common package, version 5 runs tokenizer.json for all of these.
_RUN_AS_GENERIC = (GENERIC, "PythonBackend", "MistralCommonBackend")


def is_written_out(folder: Artifact) -> bool:
    """Whether the folder has a tokenizer.json, and transformers need not build one."""
    return folder.main_file.lower() == "tokenizer.json"


def model_type_of(folder: Artifact) -> str:
    return str(folder.document(names.CONFIG).get("model_type"))


def class_claim(folder: Artifact) -> Claim | None:
    """The `tokenizer_class` that counts, as it is written."""
    for file in (names.TOKENIZER_CONFIG, names.CONFIG):
        if isinstance(name := folder.document(file).get("tokenizer_class"), str):
            return Claim(name, file, "tokenizer_class")
    return None


def tokenizer_class(folder: Artifact) -> str:
    """The class that the folder declares, or else the one that its model type implies, without `Fast`."""
    claim = class_claim(folder)
    name: str = claim.value if claim else release(4).by_model_type.get(model_type_of(folder), "")
    return name.removesuffix("Fast")


def class_named(name: str, version: Version) -> TokenizerClass | None:
    """Version 4 prefers the class that ends in `Fast`. Version 5 prefers the other, and accepts either name."""
    plain = name.removesuffix("Fast")
    tried = (f"{plain}Fast", name) if major_of(version) == 4 else (plain, f"{plain}Fast")
    return next(filter(None, map(release(version).tokenizer, tried)), None)


def class_under(folder: Artifact, version: Version) -> TokenizerClass | None:
    """The class that `AutoTokenizer` picks when it runs none of the folder's code. None if it finds none."""
    claim = class_claim(folder)
    declared = claim.value if claim else None
    if major_of(version) == 4:
        return class_named(release(4).by_model_type.get(model_type_of(folder), "") if declared is None else declared, 4)
    return release(version).tokenizer(_picked(folder, version, declared))


def chosen_class(folder: Artifact, version: Version = 5) -> str:
    """The class that transformers 5 really uses. It is empty if the folder has its own tokenizer code."""
    chosen = None if claims.own_tokenizer_class(folder) else class_under(folder, version)
    return chosen.name if chosen else ""


def is_class_forced(folder: Artifact, version: Version = 5) -> bool:
    """Whether version 5 goes by the model type, even if the folder names the class that runs its file."""
    return _picked(folder, version, GENERIC) != GENERIC


def _picked(folder: Artifact, version: Version, declared: str | None) -> str:
    table, config = release(version), folder.document(names.CONFIG)
    registered = table.by_model_type.get(model_type_of(folder))
    is_overriding = any(str(config.get(key)) in table.overriding_types for key in ("model_type", "model_name"))
    is_known = declared is not None and class_named(declared, version) is not None
    family = type_family(bool(config.get("model_type")), registered, is_overriding)
    case = situation(family, declared, registered, is_known, _is_byte_level(folder))
    name = {"declared": declared, "registered": registered}.get(table.choices.get(case, "generic"))
    found = class_named(name or GENERIC, version)
    return GENERIC if found is None or found.name in _RUN_AS_GENERIC else found.name


@memoized
def _is_byte_level(folder: Artifact) -> bool:
    if folder.main.format is not Format.TOKENIZER_JSON:
        return False
    stages = (folder.main.content.get(stage) for stage in ("pre_tokenizer", "decoder"))
    return any(step.get("type") == "ByteLevel" for stage in stages for step in steps(stage))


def _declared_classes(folder: Artifact) -> list[TokenizerClass]:
    """The declared class in each version whose defaults were recorded."""
    found = (class_named(tokenizer_class(folder), major) for major in MAJORS)
    return [it for it in found if it and it.tokens]


def default_tokens(folder: Artifact) -> dict[str, str]:
    """The tokens that the declared class assumes in both versions when the configs name none, by role."""
    found = _declared_classes(folder)
    first = found[0].tokens if found else {}
    return {role: text for role, text in first.items() if all(it.tokens.get(role) == text for it in found)}


def default_flags(folder: Artifact) -> Mapping[str, bool]:
    """Empty unless version 4 rebuilds the post-processor from `add_bos_token` and `add_eos_token`."""
    found = class_named(tokenizer_class(folder), 4)
    return found.flags if found else {}


def class_tokens(folder: Artifact) -> list[dict[str, Any]]:
    """The special tokens that the class brings, as tokenizer.json entries without an id."""
    if not (found := _declared_classes(folder)):
        return []
    # `<extra_id_0>` is the last token of the table.
    entries: list[dict[str, Any]] = [{"content": text} for text in reversed(sentinels(folder, found[0]))]
    for role, text in default_tokens(folder).items():
        if not claims.name_claims(folder, role):
            entries.append({"content": text, "lstrip": text in found[0].strips_before})
    return [{"id": -1, "special": True, **entry} for entry in entries]


def sentinels(folder: Artifact, chosen: TokenizerClass) -> list[str]:
    """The `<extra_id_N>` tokens of T5 and its like."""
    total = folder.document(names.TOKENIZER_CONFIG).get("extra_ids", chosen.sentinels)
    if not chosen.sentinels or type(total) is not int or total > _MOST_SENTINELS:
        return []
    return [f"<extra_id_{number}>" for number in range(total)]
