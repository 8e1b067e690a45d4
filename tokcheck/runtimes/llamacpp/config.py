"""The settings that llama.cpp takes from a GGUF's keys, with its defaults."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from tokcheck.knowledge.families import ARCHITECTURES
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY
from tokcheck.model.artifact import Artifact
from tokcheck.model.gguf import Header
from tokcheck.model.setting import Location, Setting
from tokcheck.readers.gguf_shards import shards_of
from tokcheck.runtimes.network.config import NO_SCALING, ModelConfig, Rope, integer, real, share_of, text

T = TypeVar("T")
DEFAULT_THETA = 10_000.0
OUTPUT = "output.weight"


class _Keys(NamedTuple):
    header: Header
    architecture: str

    def locate(self, name: str) -> Location:
        return Location(f"{self.architecture}.{name}")

    def get(self, *names: str) -> Setting[Any] | None:
        places = (place for place in map(self.locate, names) if place.key in self.header.metadata)
        return next((Setting(self.header.value(place.key), place) for place in places), None)

    def default(self, name: str, value: T | None) -> Setting[T] | None:
        """llama.cpp's default for a key. None if the file has the key in any form, such as one value for each layer."""
        return None if value is None or self.get(name) else Setting(value, self.locate(name), "default")


def gguf_config(artifact: Artifact) -> ModelConfig | None:
    name = artifact.content.value(ARCHITECTURE_KEY, str)
    if not name:
        return None
    keys, label = _Keys(artifact.content, name), Setting(name, Location(ARCHITECTURE_KEY))
    known = ARCHITECTURES.get(name)
    hidden, heads = integer(keys.get("embedding_length")), integer(keys.get("attention.head_count"))
    head_size = integer(keys.get("attention.key_length")) or share_of(
        hidden, heads, keys.locate("attention.key_length")
    )
    return ModelConfig(
        flavour="gguf",
        is_restated=True,
        has_factor_tensors=True,
        architecture=label if known else None,
        model_type=label,
        layers=_layers(keys),
        hidden=hidden,
        feed_forward=integer(keys.get("feed_forward_length")),
        heads=heads,
        kv_heads=integer(keys.get("attention.head_count_kv"))
        or keys.default("attention.head_count_kv", heads.value if heads else None),
        head_size=head_size,
        value_size_location=keys.locate("attention.value_length"),
        epsilon=real(keys.get("attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon")),
        context=integer(keys.get("context_length")),
        sliding_window=integer(keys.get("attention.sliding_window"))
        or keys.default("attention.sliding_window", known.default_window if known else None),
        tied=_tied(artifact),
        rescaling=next(("rotation" for key in artifact.content.metadata if "hadamard" in key), None),
        rope=_rope(keys, head_size),
    )


def _layers(keys: _Keys) -> Setting[int] | None:
    """The number of layers, without those for multi-token prediction, which config.json counts separately."""
    blocks, extra = integer(keys.get("block_count")), integer(keys.get("nextn_predict_layers"))
    if blocks and extra and extra.value:
        return replace(blocks, value=blocks.value - extra.value, origin="default")
    return blocks


def _tied(artifact: Artifact) -> Setting[bool] | None:
    shards = shards_of(artifact)
    names = {tensor.name for shard in shards.found for tensor in shard.header.tensors}
    return Setting(OUTPUT not in names, Location(OUTPUT), "default") if names and shards.is_complete else None


def _rope(keys: _Keys, head_size: Setting[int] | None) -> Rope:
    factor = real(keys.get("rope.scaling.factor", "rope.scale_linear"))
    # Without a type, llama.cpp applies a factor linearly.
    implied = "linear" if factor and factor.value not in (0, 1) else NO_SCALING
    context = integer(keys.get("context_length"))
    return Rope(
        theta=real(keys.get("rope.freq_base")) or keys.default("rope.freq_base", DEFAULT_THETA),
        sliding_theta=real(keys.get("rope.freq_base_swa")),
        dimensions=integer(keys.get("rope.dimension_count"))
        or keys.default("rope.dimension_count", head_size.value if head_size else None),
        scaling=text(keys.get("rope.scaling.type")) or keys.default("rope.scaling.type", implied),
        factor=factor or keys.default("rope.scaling.factor", 1.0),
        original_context=integer(keys.get("rope.scaling.original_context_length"))
        or keys.default("rope.scaling.original_context_length", context.value if context else None),
        attention_factor=real(keys.get("rope.scaling.attn_factor")) or keys.default("rope.scaling.attn_factor", 1.0),
    )
