"""A model's settings, without reference to any format. None means unknown, never a mismatch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tokcheck.runtimes.runtime import Setting

Flavour = Literal["transformers", "mlx", "exl2", "exl3", "gguf", "llama2.c"]
NO_SCALING = "none"


@dataclass(frozen=True)
class Rope:
    theta: Setting[float] | None = None
    sliding_theta: Setting[float] | None = None
    dimensions: Setting[int] | None = None  # how much of each head is rotated
    # "none", "linear", "yarn", "dynamic", "llama3", "longrope", ... A GGUF's factor tensors are not counted here.
    scaling: Setting[str] | None = None
    factor: Setting[float] | None = None
    original_context: Setting[int] | None = None
    attention_factor: Setting[float] | None = None
    beta_fast: Setting[float] | None = None
    beta_slow: Setting[float] | None = None
    low_frequency: Setting[float] | None = None
    high_frequency: Setting[float] | None = None
    long_factors: Setting[tuple[float, ...]] | None = None
    short_factors: Setting[tuple[float, ...]] | None = None

    @property
    def kind(self) -> str | None:
        return self.scaling.value if self.scaling else None


@dataclass(frozen=True)
class ModelConfig:
    """A `Setting` whose origin is `default` is not stated: the runtime derives it, or has it built in."""

    flavour: Flavour
    architecture: Setting[str] | None = None  # llama.cpp's name; None unless it is in our table
    model_type: Setting[str] | None = None  # the name as the artifact states it, known to us or not
    layers: Setting[int] | None = None
    hidden: Setting[int] | None = None
    feed_forward: Setting[int] | None = None
    heads: Setting[int] | None = None
    kv_heads: Setting[int] | None = None
    head_size: Setting[int] | None = None
    epsilon: Setting[float] | None = None
    context: Setting[int] | None = None
    sliding_window: Setting[int] | None = None  # 0 for none
    tied: Setting[bool] | None = None
    rope: Rope = field(default_factory=Rope)
    tool_version: Setting[str] | None = None  # of the quantizer that made the folder
