"""Rope scaling with a separate factor for each frequency. A config describes the factors, and a GGUF stores them."""

from __future__ import annotations

import math
from dataclasses import replace

from tokcheck.model.errors import UnsupportedError
from tokcheck.model.setting import Location, Setting
from tokcheck.runtimes.network.config import NO_SCALING, ModelConfig, Rope
from tokcheck.runtimes.runtime import Model

Factors = dict[str, Setting[tuple[float, ...]]]
FREQUENCIES, LONG, SHORT = "rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"
KIND_OF_TENSOR = {FREQUENCIES: "llama3", LONG: "longrope", SHORT: "longrope"}
_MOST_FACTORS = 4096


def factors_of(model: Model, config: ModelConfig) -> Factors:
    """The factors, keyed by their GGUF tensor's name. Raises `UnsupportedError` if they cannot be worked out."""
    rope = config.rope
    if config.has_factor_tensors:
        return _stored(model)
    if rope.scaling and rope.kind == "llama3":
        return {FREQUENCIES: Setting(_llama3_factors(rope), rope.scaling.location, "default")}
    lists = {LONG: rope.long_factors, SHORT: rope.short_factors} if rope.kind == "longrope" else {}
    return {name: found for name, found in lists.items() if found}


def _stored(model: Model) -> Factors:
    tensors = [tensor for name in KIND_OF_TENSOR if (tensor := model.tensors.get(name))]
    if any(len(tensor.shape) != 1 or tensor.width > _MOST_FACTORS for tensor in tensors):
        raise UnsupportedError("a rope factor tensor is not a short vector")
    if not model.tensors:
        raise UnsupportedError("the tensor data is not at hand")
    return {tensor.name: Setting(tuple(tensor.values().tolist()), Location(tensor.name)) for tensor in tensors}


def _llama3_factors(rope: Rope) -> tuple[float, ...]:
    """Short wavelengths are unchanged, long ones are stretched by the factor, and those between are interpolated."""
    needed = (rope.theta, rope.dimensions, rope.factor, rope.original_context, rope.low_frequency, rope.high_frequency)
    values = [setting.value for setting in needed if setting and setting.value]
    if len(values) < len(needed) or values[1] > _MOST_FACTORS or values[0] < 1:
        raise UnsupportedError("config.json does not state every setting of its llama3 rope scaling")
    theta, size, factor, context, low, high = values
    turns = [context / (2 * math.pi * theta ** (index / size)) for index in range(0, int(size), 2)]
    blends = [1.0 if turn >= high else 0.0 if turn <= low else (turn - low) / (high - low) for turn in turns]
    return tuple(1 / ((1 - blend) / factor + blend) for blend in blends)


def effective_rope(config: ModelConfig) -> Rope:
    """The rope settings with transformers' derived values filled in. A scaling that changes nothing counts as none."""
    rope = config.rope
    if rope.scaling and rope.kind in ("linear", "yarn") and rope.factor and rope.factor.value in (0, 1):
        return replace(rope, scaling=replace(rope.scaling, value=NO_SCALING))
    original = rope.original_context
    if rope.scaling and rope.kind == "longrope" and not rope.attention_factor and config.context and original:
        stretch = max(config.context.value / original.value, 1)
        value = math.sqrt(1 + math.log(stretch) / math.log(original.value))
        return replace(rope, attention_factor=Setting(value, config.context.location, "default"))
    return rope
