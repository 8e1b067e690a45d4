"""What the rules about model settings share: both sides' settings, their differences, and edits of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import UncheckedError
from tokcheck.knowledge.families import ARCHITECTURES, Architecture
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.gguf import Field, GgufType
from tokcheck.runtimes.network.config import ModelConfig
from tokcheck.runtimes.network.dispatch import model_config
from tokcheck.runtimes.network.shapes import VOCABULARY_ONLY, is_vocabulary_only
from tokcheck.runtimes.runtime import Model, Setting
from tokcheck.runtimes.transformers.config import edit_key

_GGUF_TYPES = {int: GgufType.UINT32, float: GgufType.FLOAT32, str: GgufType.STRING}
_TOLERANCE = 1e-6  # a GGUF rounds to float32
LABELS = {
    "layers": "layer count",
    "hidden": "hidden size",
    "feed_forward": "feed-forward size",
    "heads": "head count",
    "kv_heads": "KV head count",
    "head_size": "head size",
    "epsilon": "norm epsilon",
    "context": "context length",
    "sliding_window": "sliding window",
    "theta": "rope theta",
    "sliding_theta": "rope theta of the sliding layers",
    "dimensions": "number of rotated dimensions",
    "scaling": "rope scaling",
    "factor": "rope scaling factor",
    "original_context": "original context length",
    "attention_factor": "rope attention factor",
    "beta_fast": "YaRN beta_fast",
    "beta_slow": "YaRN beta_slow",
    "low_frequency": "low frequency factor",
    "high_frequency": "high frequency factor",
}


def show(value: object) -> str:
    return quote(value) if isinstance(value, str) else f"{value:,.8g}" if isinstance(value, float) else f"{value:,}"


class Drift(NamedTuple):
    name: str
    expected: Setting[Any]
    found: Setting[Any]

    def __str__(self) -> str:
        assumed = " by default" if self.found.origin == "default" else ""
        values = f"{show(self.found.value)}{assumed}, and the reference's is {show(self.expected.value)}"
        return f"the {LABELS[self.name]} is {values}"


def drifts(expected: object, found: object, names: Iterable[str]) -> list[Drift]:
    """Of these attributes, those that both sides know and that differ."""
    pairs = ((name, getattr(expected, name), getattr(found, name)) for name in names)
    return [Drift(name, one, other) for name, one, other in pairs if one and other and _differ(one.value, other.value)]


def _differ(one: Any, other: Any) -> bool:
    return not math.isclose(one, other, rel_tol=_TOLERANCE) if isinstance(one, float) else bool(one != other)


def evidence_of(found: Iterable[Drift]) -> dict[str, Any]:
    return {drift.name: {"reference": drift.expected.value, "candidate": drift.found.value} for drift in found}


def key_edits(config: ModelConfig, location: str, value: float | str) -> list[Edit]:
    """Empty for a format whose runtime has the value built in."""
    if config.flavour == "gguf":
        return [Edit("key", Field(_GGUF_TYPES[type(value)], value), location)]
    return [] if config.flavour == "llama2.c" else [Edit("key", value, edit_key(location))]


def architecture_of(config: ModelConfig) -> Architecture:
    if config.architecture is None:
        name = quote(config.model_type.value) if config.model_type else "of config.json"
        raise UncheckedError(f"the architecture {name} is not one that tokcheck knows")
    return ARCHITECTURES[config.architecture.value]


class Configs(NamedTuple):
    expected: ModelConfig
    found: ModelConfig  # with the repairs so far
    architecture: Architecture

    @property
    def is_mixed(self) -> bool:
        """Whether a GGUF is held to something else."""
        return (self.expected.flavour == "gguf") != (self.found.flavour == "gguf")

    @property
    def is_another_model(self) -> bool:
        return bool(drifts(self.expected, self.found, ["hidden"]))

    def drifts(self, *names: str) -> list[Drift]:
        skipped = self.architecture.incomparable if self.is_mixed else ()
        return drifts(self.expected, self.found, (name for name in names if name not in skipped))

    def edits(self, found: Iterable[Drift]) -> list[Edit]:
        return [edit for drift in found for edit in key_edits(self.found, drift.found.location, drift.expected.value)]


def configs_of(comparison: Comparison, of_any_size: bool = False) -> Configs | None:
    """None if a side is no model but a tokenizer file."""
    expected, found = model_config(comparison.reference), model_config(comparison.repaired)
    if expected is None or found is None:
        return None
    require_tensors(comparison.reference, comparison.candidate)
    configs = Configs(expected, found, architecture_of(expected))
    if architecture_of(found) is not configs.architecture:
        raise UncheckedError("the architectures differ")
    if configs.is_another_model and not of_any_size:
        raise UncheckedError("the models are of different sizes")
    return configs


def require_tensors(*models: Model) -> None:
    if any(is_vocabulary_only(model.artifact) for model in models):
        raise UncheckedError(VOCABULARY_ONLY)
