"""The `pre` name that the converter writes."""

from __future__ import annotations

import hashlib

from tokcheck.knowledge import converter as facts
from tokcheck.knowledge.converter_hashes import HASH_DIGITS, PRE_BY_HASH
from tokcheck.model.setting import Setting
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
