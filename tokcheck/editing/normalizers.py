"""The normalizer settings that GGUF and SentencePiece can hold."""

from __future__ import annotations

import base64
import binascii
from typing import Any

from tokcheck.readers.tokenizer_json import steps


def is_json_stage(value: Any) -> bool:
    """Whether this is a pipeline stage of a tokenizer.json, and not the settings of another format."""
    return value is None or (isinstance(value, dict) and "type" in value)


def normalizer_settings(normalizer: Any) -> dict[str, Any]:
    """Converts a `Pipeline.normalizer` of any format to those settings. Steps with no equivalent are left out."""
    if not is_json_stage(normalizer):
        return {name: bytes(b & 0xFF for b in v) if isinstance(v, list) else v for name, v in normalizer.items()}
    settings: dict[str, Any] = {}
    for step in steps(normalizer):
        if step.get("type") == "Precompiled":
            try:
                settings["charsmap"] = base64.b64decode(step.get("precompiled_charsmap") or "")
            except (binascii.Error, TypeError):
                continue
        elif step.get("type") == "Replace" and step.get("pattern") == {"Regex": " {2,}"}:
            settings["remove_extra_whitespaces"] = True
        elif step.get("type") == "BertNormalizer":
            settings["lowercase"] = bool(step.get("lowercase"))
            accents = step.get("strip_accents")
            settings["strip_accents"] = settings["lowercase"] if accents is None else bool(accents)
    return settings
