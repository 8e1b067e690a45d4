"""What a model is for, as far as its files say."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from enum import Enum

from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import MODEL_CARD
from tokcheck.model.errors import ReadError
from tokcheck.model.setting import Location, Setting
from tokcheck.readers.card import card_values

_RERANKER_NAME = re.compile(r"(?i)re-?rank|cross-?encoder")
SPEECH_NAME = re.compile(r"(?i)(?<![a-z])(asr|tts|whisper|speech)(?![a-z])")
_BASE_NAME = re.compile(r"(?i)\w[-_ ](base|pt)$|\d[bm][-_ ](base|pt)\b")
_TUNED_NAME = re.compile(r"(?i)instruct|chat|sft|dpo|\bit\b")


class Purpose(Enum):
    """Each value completes the sentence "the model is ..."."""

    DECODER = "a language model that continues text"
    BASE = "a base model, by its name"
    EMBEDDING = "an embedding model"
    RERANKER = "a reranker"
    ENCODER = "an encoder"
    ENCODER_DECODER = "an encoder-decoder"
    SPEECH = "a speech model"
    OTHER = "not one that generates text"
    UNKNOWN = "of a kind that its files do not state"

    @property
    def may_generate(self) -> bool:
        return self not in (Purpose.EMBEDDING, Purpose.RERANKER, Purpose.ENCODER, Purpose.OTHER)

    @property
    def may_continue_text(self) -> bool:
        return self in (Purpose.DECODER, Purpose.BASE, Purpose.UNKNOWN)

    @property
    def may_chat(self) -> bool:
        return self in (Purpose.DECODER, Purpose.UNKNOWN)


# The Hub's tasks and tags, in order of precedence: a model that ranks by writing text is a chat model.
_TAGS = {
    Purpose.DECODER: {"text-generation", "image-text-to-text", "conversational"},
    Purpose.RERANKER: {"text-ranking", "reranker", "cross-encoder"},
    Purpose.EMBEDDING: {"sentence-similarity", "feature-extraction", "text-embedding", "embedding", "embeddings"},
}
# A query and a document, on which a reranker is tried.
RERANKED = ("ferry", "dawn")


def purpose_by_tags(tags: Collection[object], place: Location) -> Setting[Purpose] | None:
    named = {tag.lower() for tag in tags if isinstance(tag, str)}
    return next((Setting(purpose, place) for purpose, known in _TAGS.items() if named & known), None)


def purpose_by_card(artifact: Artifact) -> Setting[Purpose] | None:
    """A card has one task and any number of tags, so the task decides where there is one."""
    with suppress(ReadError):
        if tasks := card_values(artifact, "pipeline_tag"):
            # The Hub has had a task for rerankers only since 2025.
            is_older_task = "text-classification" in tasks
            tags = _TAGS[Purpose.RERANKER].intersection(card_values(artifact, "tags")) if is_older_task else ()
            return purpose_by_tags(tags or tasks, Location("tags" if tags else "pipeline_tag", MODEL_CARD))
        return purpose_by_tags(card_values(artifact, "tags"), Location("tags", MODEL_CARD))
    return None


def _purpose_by_name(name: str) -> Purpose | None:
    if _RERANKER_NAME.search(name):
        return Purpose.RERANKER
    if "embed" in name.lower():
        return Purpose.EMBEDDING
    if _TUNED_NAME.search(name):
        return None
    if SPEECH_NAME.search(name):
        return Purpose.SPEECH
    return Purpose.BASE if _BASE_NAME.search(name) else None


def refined(stated: Setting[Purpose], tagged: Setting[Purpose] | None, name: str) -> Setting[Purpose]:
    """Embedders, rerankers, and speech and base models can have the same files as a chat model or a plain encoder."""
    is_encoder = stated.value is Purpose.ENCODER
    if not (stated.value.may_continue_text or is_encoder):
        return stated
    if tagged and not tagged.value.may_generate:
        return tagged
    guess = _purpose_by_name(name)
    is_ruled_out = tagged and guess is Purpose.RERANKER
    if guess is None or is_ruled_out or (is_encoder and guess.may_generate):
        return stated
    return Setting(guess, Location(""), "name")
