"""What llama.cpp's converter will make of a folder, under the transformers 4 that it pins."""

from __future__ import annotations

import hashlib
from enum import Enum

from tokcheck.knowledge import converter as facts
from tokcheck.knowledge import llamacpp
from tokcheck.model.artifact import Artifact
from tokcheck.model.setting import Setting
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.runtime import Model

SENTENCEPIECE_FILE = "tokenizer.model"


class Route(Enum):
    """The source from which the converter builds the vocabulary."""

    SENTENCEPIECE = "tokenizer.model"
    WITHOUT_SCORES = "a byte-fallback tokenizer.json"
    BYTE_LEVEL = "a byte-level tokenizer"
    TEKKEN = "tekken.json"


def architecture(folder: Artifact) -> str | None:
    listed = folder.document(names.CONFIG).get("architectures")
    return listed[0] if isinstance(listed, list) and listed and isinstance(listed[0], str) else None


def route_of(folder: Artifact) -> Route | None:
    """The converter's route for this folder, or None if tokcheck does not know it for the architecture."""
    name, files = architecture(folder), {*folder.parts, *folder.unreadable}
    if name in facts.LIKE_LLAMA.split():
        return _llama_route(folder, files)
    if name in facts.SENTENCEPIECE_OR_BYTE_LEVEL.split():
        return Route.SENTENCEPIECE if SENTENCEPIECE_FILE in files else Route.BYTE_LEVEL
    if name in facts.LIKE_PHI3.split():
        is_gpt2 = folder.document(names.TOKENIZER_CONFIG).get("tokenizer_class") == "GPT2Tokenizer"
        return Route.BYTE_LEVEL if is_gpt2 else Route.SENTENCEPIECE
    if name in facts.SENTENCEPIECE_ONLY.split():
        return Route.SENTENCEPIECE
    return Route.BYTE_LEVEL if name in facts.BYTE_LEVEL_ONLY.split() else None


def _llama_route(folder: Artifact, files: set[str]) -> Route:
    if "tekken.json" in files and "tokenizer.json" not in files:
        return Route.TEKKEN
    if SENTENCEPIECE_FILE in files:
        return Route.SENTENCEPIECE
    document = folder.main.content
    falls_back = folder.main_file == "tokenizer.json" and document.get("model", {}).get("byte_fallback")
    return Route.WITHOUT_SCORES if falls_back and folder.main.vocab and folder.main.vocab.merges else Route.BYTE_LEVEL


def probe_hash(model: Model) -> str:
    """The hash of the ids of the converter's test text, from which it chooses `pre`."""
    ids = model.encode(facts.PROBE, add_special=True) or []
    if (adds := _in_version_4(model.add_bos)) is not None:
        ids = [model.id_of("bos") or 0, *ids] if adds else ids[1:]
    if (adds := _in_version_4(model.add_eos)) is not None:
        ids = [*ids, model.id_of("eos") or 0] if adds else ids[:-1]
    return hashlib.sha256(str(ids).encode()).hexdigest()


def _in_version_4(flag: Setting[bool] | None) -> bool | None:
    """The flag's value under transformers 4, or None if version 5 has the same."""
    return flag.alternatives[0] if flag and flag.alternatives else None


def pre_written(model: Model) -> str | None:
    return facts.PRE_BY_HASH.get(probe_hash(model)[: facts.HASH_DIGITS])


def stops_lost(model: Model) -> list[int]:
    """The stop tokens that conversion loses. It writes one EOS, and llama.cpp finds others only by their names."""
    by_role = (text for role in llamacpp.STOP_ROLES for text in llamacpp.ROLE_NAMES.get(role, ()))
    known = {*llamacpp.STOP_NAMES, *by_role}
    kept = _eos_written(model)
    return [i for i in model.stops or () if i != kept and model.vocab.has(i) and model.text_of(i) not in known]


def _eos_written(model: Model) -> int | None:
    folder = model.artifact
    text = claims.token_text(folder.document(names.TOKENIZER_CONFIG).get("eos_token"))
    if folder.main_file == "tokenizer.json":
        for token_id in model.vocab.matching:
            if model.text_of(token_id) == text:
                return token_id
    claim = claims.config_claim(folder, "eos_token_id")
    return claim.value if claim and type(claim.value) is int else None
