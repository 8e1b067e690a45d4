"""The `pre` name and the stop token that the converter writes."""

from __future__ import annotations

import hashlib

from tokcheck.knowledge import converter as facts
from tokcheck.knowledge import llamacpp
from tokcheck.knowledge.converter_hashes import HASH_DIGITS, PRE_BY_HASH
from tokcheck.model.setting import Setting
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.runtime import Model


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
    return PRE_BY_HASH.get(probe_hash(model)[:HASH_DIGITS])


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
