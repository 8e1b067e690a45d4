"""What a model is for, as far as its files say."""

from __future__ import annotations

import re
from pathlib import PurePath

from tokcheck.model.artifact import Format
from tokcheck.readers import folder as names
from tokcheck.runtimes.loaded import Loaded

_ENCODER_ARCHITECTURE = re.compile(r"bert|^t5|embed|encoder|^clip$")
_DECODER_CLASS = re.compile(r"ForCausalLM$|LMHeadModel$")
_BASE_NAME = re.compile(r"(?i)\w[-_ ](base|pt)$|\d[bm][-_ ](base|pt)\b")
_TUNED_NAME = re.compile(r"(?i)instruct|chat|sft|dpo|\bit\b")


def continues_text(model: Loaded) -> bool | None:
    """Whether this is a decoder-only language model. None when the files do not say."""
    if model.pipeline.algorithm == "wordpiece":
        return False
    if model.artifact.format is Format.GGUF:
        return _gguf_continues_text(model)
    config = model.artifact.document(names.CONFIG)
    if config.get("is_encoder_decoder") or config.get("is_causal") is False:
        return False
    if "modules.json" in model.artifact.documents or "embed" in _name_of(model).lower():
        return False
    classes = config.get("architectures")
    if not isinstance(classes, list) or not classes:
        return None
    if any(_DECODER_CLASS.search(str(name)) for name in classes):
        return True
    # Vision-language models and T5's relatives share this suffix.
    is_open = any(str(name).endswith("ForConditionalGeneration") for name in classes)
    return (True if "text_config" in config else None) if is_open else False


def _gguf_continues_text(model: Loaded) -> bool | None:
    header = model.artifact.content
    architecture = header.value("general.architecture", str)
    if architecture is None:
        return None
    pools = header.value(f"{architecture}.pooling_type") or header.value(f"{architecture}.attention.causal") is False
    return not (pools or _ENCODER_ARCHITECTURE.search(architecture) or "embed" in _name_of(model).lower())


def is_named_as_base(model: Loaded) -> bool:
    """Only the name can tell a base model that ships a chat template from a chat model."""
    name = _name_of(model)
    return bool(_BASE_NAME.search(name)) and not _TUNED_NAME.search(name)


def _name_of(model: Loaded) -> str:
    """Not config.json's `_name_or_path`, which in a fine-tune names its ancestor."""
    if model.artifact.format is Format.GGUF:
        return model.artifact.content.value("general.name", str) or ""
    return PurePath(model.path).name
