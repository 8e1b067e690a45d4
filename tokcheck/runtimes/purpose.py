"""What a model is for, as far as its files say."""

from __future__ import annotations

import re
from enum import Enum

SPEECH_NAME = re.compile(r"(?i)(?<![a-z])(asr|tts|whisper|speech)(?![a-z])")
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
    OTHER = "not one that generates text"
    UNKNOWN = "of a kind that its files do not state"

    @property
    def may_generate(self) -> bool:
        return self not in (Purpose.EMBEDDING, Purpose.ENCODER, Purpose.OTHER)

    @property
    def may_continue_text(self) -> bool:
        return self in (Purpose.DECODER, Purpose.BASE, Purpose.UNKNOWN)

    @property
    def may_chat(self) -> bool:
        return self in (Purpose.DECODER, Purpose.UNKNOWN)


def purpose_by_name(name: str) -> Purpose | None:
    """Guesses from the name, because embedding, speech and base models can have the same files as a chat model."""
    if "embed" in name.lower():
        return Purpose.EMBEDDING
    if _TUNED_NAME.search(name):
        return None
    if SPEECH_NAME.search(name):
        return Purpose.SPEECH
    return Purpose.BASE if _BASE_NAME.search(name) else None


def refined_by_name(stated: Purpose, name: str) -> Purpose:
    return (purpose_by_name(name) or stated) if stated.may_continue_text else stated
