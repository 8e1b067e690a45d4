"""How many tokens the weights have room for."""

from __future__ import annotations

from tokcheck.model.artifact import Format
from tokcheck.readers.claims import config_claim
from tokcheck.runtimes.loaded import Loaded, Setting

EMBEDDING = "token_embd.weight"


def embedding_rows(model: Loaded) -> Setting[int] | None:
    artifact = model.artifact
    if artifact.format is Format.GGUF:
        rows = [t.dims[1] for t in artifact.content.tensors if t.name == EMBEDDING and len(t.dims) > 1]
        return Setting(rows[0], EMBEDDING) if rows else None
    claim = config_claim(artifact, "vocab_size")
    return Setting(claim.value, claim.location) if claim and type(claim.value) is int else None
