"""A model's settings, without reference to any format. None means unknown, never a mismatch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tokcheck.model.setting import Location, Setting

Flavour = Literal["transformers", "mlx", "exl2", "exl3", "gguf", "llama2.c"]
Size = Literal["hidden", "feed_forward", "heads", "kv_heads", "head_size"]
NO_SCALING = "none"

Raw = Setting[Any] | None
# What a GGUF's UINT32 and FLOAT32 can hold.
_INTEGER_LIMIT = 1 << 32
_FLOAT_LIMIT = 3e38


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
class Origin:
    names: Sequence[object]  # the classes and model types that config.json names, the most telling first
    sizes: Mapping[str, int]  # by key, as the formulas of knowledge/recipes.py name them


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
    value_size_location: Location | None = None  # where the head size is stated a second time, for the values
    epsilon: Setting[float] | None = None
    context: Setting[int] | None = None
    sliding_window: Setting[int] | None = None  # 0 for none
    tied: Setting[bool] | None = None
    rope: Rope = field(default_factory=Rope)
    tool_version: Setting[str] | None = None  # of the quantizer that made the folder

    # A converter copied the settings to keys of its own, as in a GGUF. The runtime's code for the architecture decides
    # which of them apply, and it refuses tensors for which it has no place.
    is_restated: bool = False
    # Rope scaling by frequency is stored as tensors, and only a few types of scaling exist.
    has_factor_tensors: bool = False
    # Most settings are fixed in the runtime's code, and the file's layout follows from the rest.
    is_built_in: bool = False
    # The weights were quantized against these settings, so changing one does not undo its effect.
    is_calibrated: bool = False
    # The method that has moved factors between tensors, or rotated them, so that no tensor has its source's values.
    rescaling: str | None = None
    # With tied embeddings, the runtime throws a stored output matrix away.
    discards_tied_output: bool = False


def integer(raw: Raw, least: int = 0) -> Setting[int] | None:
    return raw if raw and type(raw.value) is int and least <= raw.value < _INTEGER_LIMIT else None


def real(raw: Raw) -> Setting[float] | None:
    return Setting(float(raw.value), raw.location) if raw and _is_real(raw.value) else None


def reals(raw: Raw) -> Setting[tuple[float, ...]] | None:
    if raw and isinstance(raw.value, list) and raw.value and all(map(_is_real, raw.value)):
        return Setting(tuple(map(float, raw.value)), raw.location)
    return None


def text(raw: Raw) -> Setting[str] | None:
    return raw if raw and isinstance(raw.value, str) else None


def share_of(hidden: Setting[int] | None, heads: Setting[int] | None, location: Location) -> Setting[int] | None:
    """The head size that runtimes assume when none is stated."""
    return Setting(hidden.value // heads.value, location, "default") if hidden and heads and heads.value else None


def _is_real(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < _FLOAT_LIMIT
