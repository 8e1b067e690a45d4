"""Which tokenizer class transformers uses for a folder, and the special tokens that the class adds."""

from __future__ import annotations

from typing import Any

from tokcheck.knowledge.transformers import (
    CLASS_DEFAULT_TOKENS,
    FORCED_CLASSES,
    GENERIC,
    IMPLIED_CLASSES,
    STRIP_BEFORE_MASK,
    T5_SENTINELS,
    USUAL_CLASSES,
)
from tokcheck.model.artifact import Artifact, Format
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.tokenizer_json import steps

_MOST_SENTINELS = 10_000


def is_written_out(folder: Artifact) -> bool:
    """Whether the folder has a tokenizer.json, and transformers need not build one."""
    return folder.main_file.lower() == "tokenizer.json"


def model_type_of(folder: Artifact) -> str:
    return str(folder.document(names.CONFIG).get("model_type"))


def tokenizer_class(folder: Artifact) -> str:
    """The class that the folder declares, or else the one that its model type implies."""
    declared = [folder.document(file).get("tokenizer_class") for file in (names.TOKENIZER_CONFIG, names.CONFIG)]
    implied = IMPLIED_CLASSES.get(model_type_of(folder), "")
    return next((name.removesuffix("Fast") for name in declared if isinstance(name, str)), implied)


def chosen_class(folder: Artifact) -> str:
    """The class that transformers 5 really uses. It is empty if the folder has its own tokenizer code."""
    declared, model_type = tokenizer_class(folder), model_type_of(folder)
    if claims.own_tokenizer_class(folder):
        return ""
    if model_type in FORCED_CLASSES:
        return FORCED_CLASSES[model_type]
    if declared == "LlamaTokenizer" and _is_byte_level(folder):
        return GENERIC
    return declared or USUAL_CLASSES.get(model_type, GENERIC)


def _is_byte_level(folder: Artifact) -> bool:
    if folder.main.format is not Format.TOKENIZER_JSON:
        return False
    stages = (folder.main.content.get(stage) for stage in ("pre_tokenizer", "decoder"))
    return any(step.get("type") == "ByteLevel" for stage in stages for step in steps(stage))


def class_tokens(folder: Artifact) -> list[dict[str, Any]]:
    """The special tokens that the class brings, as tokenizer.json entries without an id."""
    name = tokenizer_class(folder)
    entries: list[dict[str, Any]] = [{"content": text} for text in _sentinels(folder)]
    for role, text in CLASS_DEFAULT_TOKENS.get(name, {}).items():
        if not claims.name_claims(folder, role):
            entries.append({"content": text, "lstrip": role == "mask" and name in STRIP_BEFORE_MASK})
    return [{"id": -1, "special": True, **entry} for entry in entries]


def _sentinels(folder: Artifact) -> list[str]:
    """T5's `<extra_id_N>` tokens in id order. `<extra_id_0>` is the last token of the table."""
    total = folder.document(names.TOKENIZER_CONFIG).get("extra_ids", T5_SENTINELS)
    if tokenizer_class(folder) != "T5Tokenizer" or type(total) is not int or total > _MOST_SENTINELS:
        return []
    return [f"<extra_id_{number}>" for number in reversed(range(total))]
