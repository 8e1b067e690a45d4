"""What a GGUF's keys and tensors say that its model is for."""

from __future__ import annotations

import re

from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY, POOLINGS
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob
from tokcheck.model.gguf import TEMPLATE_KEY
from tokcheck.model.setting import Location, Setting
from tokcheck.runtimes.purpose import SPEECH_NAME, Purpose, purpose_by_card, purpose_by_tags, refined

JUDGING_PROMPT_KEY = f"{TEMPLATE_KEY}.rerank"
_TAGS_KEY = "general.tags"
_ENCODER_ARCHITECTURE = re.compile(r"bert|encoder|^clip$")


def gguf_purpose(gguf: Artifact) -> Setting[Purpose]:
    value = gguf.content.value
    tagged = purpose_by_tags(value(_TAGS_KEY, list) or (), Location(_TAGS_KEY))
    # On the Hub the card would cost a request, and the converter has copied its tags.
    if tagged is None and isinstance(gguf.source, Blob) and not gguf.source.is_remote:
        tagged = purpose_by_card(gguf)
    return refined(_by_keys(gguf), tagged, value("general.name", str) or "")


def pooling_key(gguf: Artifact) -> str:
    return f"{gguf.content.value(ARCHITECTURE_KEY, str)}.pooling_type"


def is_encoder(gguf: Artifact) -> bool:
    architecture = gguf.content.value(ARCHITECTURE_KEY, str) or ""
    is_causal = gguf.content.value(f"{architecture}.attention.causal")
    return is_causal is False or _ENCODER_ARCHITECTURE.search(architecture) is not None


def _by_keys(gguf: Artifact) -> Setting[Purpose]:
    value, by_architecture = gguf.content.value, Location(ARCHITECTURE_KEY)
    if (architecture := value(ARCHITECTURE_KEY, str)) is None:
        return Setting(Purpose.UNKNOWN, by_architecture)
    if (pooling := value(pooling_key(gguf))) == POOLINGS["rank"]:
        return Setting(Purpose.RERANKER, Location(pooling_key(gguf)))
    if value(JUDGING_PROMPT_KEY):
        return Setting(Purpose.RERANKER, Location(JUDGING_PROMPT_KEY))
    if head := next(
        (it for it in gguf.content.tensors if it.name == "cls.output.weight" and it.dims[1:] in ((), (1,))), None
    ):
        return Setting(Purpose.RERANKER, Location(head.name))  # it gives one score
    if pooling or "embed" in architecture:
        return Setting(Purpose.EMBEDDING, Location(pooling_key(gguf)) if pooling else by_architecture)
    if is_encoder(gguf):
        return Setting(Purpose.ENCODER, by_architecture)
    if SPEECH_NAME.search(architecture):
        return Setting(Purpose.SPEECH, by_architecture)
    return Setting(Purpose.ENCODER_DECODER if architecture.startswith("t5") else Purpose.DECODER, by_architecture)
