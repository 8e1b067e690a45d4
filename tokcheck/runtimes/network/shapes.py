"""How many tokens the weights have room for."""

from __future__ import annotations

import re

from tokcheck.model.artifact import Artifact, Format
from tokcheck.readers.claims import config_claim
from tokcheck.readers.gguf_shards import shard_count, shards_of
from tokcheck.readers.safetensors import Tensor, weights_of
from tokcheck.runtimes.runtime import Model, Setting

EMBEDDING = "token_embd.weight"
VOCABULARY_ONLY = "the GGUF has no tensors: it is vocabulary-only"
_EMBEDDING_NAME = re.compile(
    r"(?!.*(?:vision|visual|audio|speech|talker|codec|depth))(?:.*\.)?"
    r"(?:embed_tokens|wte|word_embeddings|tok_embeddings|embed_in|shared)\.weight"
)


def is_vocabulary_only(artifact: Artifact) -> bool:
    """The first file of a split may hold no tensors either, and a load log lists none."""
    is_file = artifact.format is Format.GGUF and not artifact.logged
    return is_file and not artifact.content.tensors and shard_count(artifact.content) == 1


def embedding_rows(model: Model) -> Setting[int] | None:
    """From tensor headers, or else from config.json."""
    artifact = model.artifact
    if artifact.format is Format.GGUF:
        tensors = (tensor for shard in shards_of(artifact).found for tensor in shard.header.tensors)
        return next((Setting(t.dims[1], EMBEDDING) for t in tensors if t.name == EMBEDDING and len(t.dims) > 1), None)
    if tensor := embedding_tensor(artifact):
        return Setting(tensor.shape[0], f"{tensor.file}, {tensor.name}")
    return declared_size(artifact)


def embedding_tensor(folder: Artifact) -> Tensor | None:
    # Of several, the tallest is the text model's.
    matrices = [t for t in weights_of(folder).find(_EMBEDDING_NAME.fullmatch) if len(t.shape) == 2 and t.shape[1] > 1]
    return max(matrices, key=lambda tensor: tensor.shape[0], default=None)


def declared_size(folder: Artifact) -> Setting[int] | None:
    claim = config_claim(folder, "padded_vocab_size") or config_claim(folder, "vocab_size")
    return Setting(claim.value, claim.location) if claim and type(claim.value) is int and claim.value >= 0 else None
