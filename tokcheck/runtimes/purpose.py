"""What a model is for, as far as its files say."""

from __future__ import annotations

import re
from enum import Enum
from pathlib import PurePath

from tokcheck.model.artifact import Artifact, Format
from tokcheck.readers import folder as names
from tokcheck.readers.folder import makes_embeddings
from tokcheck.runtimes.runtime import Model

_ENCODER_ARCHITECTURE = re.compile(r"bert|encoder|^clip$")
_DECODER_CLASS = re.compile(r"ForCausalLM$|LMHeadModel$")
_SPEECH_CLASS = re.compile(r"ASR|Asr|TTS|Tts|Whisper|Speech|Moonshine|ForCTC$|TextToWaveform$")
_SPEECH_NAME = re.compile(r"(?i)(?<![a-z])(asr|tts|whisper|speech)(?![a-z])")
_BASE_NAME = re.compile(r"(?i)\w[-_ ](base|pt)$|\d[bm][-_ ](base|pt)\b")
_TUNED_NAME = re.compile(r"(?i)instruct|chat|sft|dpo|\bit\b")


class Purpose(Enum):
    """Each value completes the sentence "the model is ..."."""

    DECODER = "a language model that continues text"
    BASE = "a base model, by its name"
    EMBEDDING = "an embedding model"
    ENCODER = "an encoder"
    ENCODER_DECODER = "an encoder-decoder"
    SPEECH = "a speech model"
    UNKNOWN = "of a kind that its files do not state"

    @property
    def may_generate(self) -> bool:
        return self not in (Purpose.EMBEDDING, Purpose.ENCODER)

    @property
    def may_continue_text(self) -> bool:
        return self in (Purpose.DECODER, Purpose.BASE, Purpose.UNKNOWN)

    @property
    def may_chat(self) -> bool:
        return self in (Purpose.DECODER, Purpose.UNKNOWN)


def purpose_of(model: Model) -> Purpose:
    artifact = model.artifact
    if artifact.format is Format.GGUF:
        stated, name = _by_keys(artifact), artifact.content.value("general.name", str) or ""
    else:
        # config.json's `_name_or_path` will not do: in a fine-tune it names the ancestor.
        stated, name = _by_configs(artifact), PurePath(model.path).name
    if stated is not Purpose.EMBEDDING and model.pipeline.algorithm == "wordpiece":
        return Purpose.ENCODER
    return _by_name(name) or stated if stated.may_continue_text else stated


def _by_keys(gguf: Artifact) -> Purpose:
    value = gguf.content.value
    if (architecture := value("general.architecture", str)) is None:
        return Purpose.UNKNOWN
    if value(f"{architecture}.pooling_type") or "embed" in architecture:
        return Purpose.EMBEDDING
    if value(f"{architecture}.attention.causal") is False or _ENCODER_ARCHITECTURE.search(architecture):
        return Purpose.ENCODER
    if _SPEECH_NAME.search(architecture):
        return Purpose.SPEECH
    return Purpose.ENCODER_DECODER if architecture.startswith("t5") else Purpose.DECODER


def _by_configs(folder: Artifact) -> Purpose:
    config = folder.document(names.CONFIG)
    listed = config.get("architectures")
    classes = [str(name) for name in listed] if isinstance(listed, list) else []
    if makes_embeddings(folder):
        return Purpose.EMBEDDING
    if any(map(_SPEECH_CLASS.search, classes)):
        return Purpose.SPEECH
    if config.get("is_encoder_decoder"):
        return Purpose.ENCODER_DECODER
    if config.get("is_causal") is False:
        return Purpose.ENCODER
    if any(map(_DECODER_CLASS.search, classes)):
        return Purpose.DECODER
    if any(name.endswith("ForConditionalGeneration") for name in classes):
        # Vision-language models and T5's relatives share this suffix. Only the former nest a language model.
        return Purpose.DECODER if "text_config" in config else Purpose.UNKNOWN
    # A model with code of its own names its classes as it likes, so a plain `...Model` may generate too.
    own_classes = config.get("auto_map")
    if isinstance(own_classes, dict) and "AutoModelForCausalLM" in own_classes:
        return Purpose.UNKNOWN
    return Purpose.ENCODER if classes else Purpose.UNKNOWN


def _by_name(name: str) -> Purpose | None:
    """These kinds can have the very files of a chat model, template included."""
    if "embed" in name.lower():
        return Purpose.EMBEDDING
    if _TUNED_NAME.search(name):
        return None
    if _SPEECH_NAME.search(name):
        return Purpose.SPEECH
    return Purpose.BASE if _BASE_NAME.search(name) else None
