"""What the rules about model settings share: both sides' settings, their differences, and edits of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import UncheckedError
from tokcheck.knowledge.families import ARCHITECTURES, Architecture
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Setting
from tokcheck.runtimes.network.config import ModelConfig
from tokcheck.runtimes.runtime import Model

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
    """The named settings that both sides state, with different values."""
    pairs = ((name, getattr(expected, name), getattr(found, name)) for name in names)
    return [Drift(name, one, other) for name, one, other in pairs if one and other and _differ(one.value, other.value)]


def _differ(one: Any, other: Any) -> bool:
    return not math.isclose(one, other, rel_tol=_TOLERANCE) if isinstance(one, float) else bool(one != other)


def evidence_of(found: Iterable[Drift]) -> dict[str, Any]:
    return {drift.name: {"reference": drift.expected.value, "candidate": drift.found.value} for drift in found}


def config_of(model: Model) -> ModelConfig:
    """The config, which is never None in a rule that has `needs.SETTINGS`."""
    assert model.config
    return model.config


def architecture_of(model: Model) -> Architecture:
    """Raises `UncheckedError` if tokcheck does not know the model's architecture."""
    if unmet := needs.known_architecture({needs.MODEL: model}):
        raise UncheckedError(unmet.reason)
    name = config_of(model).architecture
    assert name
    return ARCHITECTURES[name.value]


class Configs(NamedTuple):
    expected: ModelConfig
    found: ModelConfig  # with the repairs so far
    architecture: Architecture
    candidate: Model

    def drifts(self, *names: str) -> list[Drift]:
        skipped = self.architecture.incomparable if self.expected.is_restated != self.found.is_restated else ()
        return drifts(self.expected, self.found, (name for name in names if name not in skipped))

    def edits(self, found: Iterable[Drift]) -> list[Edit]:
        return [
            edit for it in found for edit in self.candidate.network.setting_edits(it.found.location, it.expected.value)
        ]


def configs_of(comparison: Comparison) -> Configs:
    """Both sides' settings. The calling rule must have `needs.SAME_ARCHITECTURE`."""
    reference, candidate = comparison.reference, comparison.repaired
    return Configs(config_of(reference), config_of(candidate), architecture_of(reference), candidate)


def are_equal(one: Any, other: Any) -> bool:
    """Numbers are equal if they are so as float32."""
    if {type(one), type(other)} in ({float}, {int, float}) and max(abs(one), abs(other)) < 1e39:
        return math.isclose(one, other, rel_tol=_TOLERANCE)
    return bool(one == other)


def modelled_keys(comparison: Comparison) -> set[str]:
    """The keys, on either side, whose differences are the business of the rules about sizes, epsilon and window."""
    if needs.SAME_ARCHITECTURE(comparison.sides):
        return set()
    configs = configs_of(comparison)
    names = (
        "layers",
        "hidden",
        "feed_forward",
        "heads",
        "kv_heads",
        "head_size",
        "epsilon",
        "context",
        "sliding_window",
    )
    found = configs.drifts(*names) + drifts(
        configs.expected.rope, configs.found.rope, ("theta", "sliding_theta", "dimensions")
    )
    settings = [side for drift in found for side in (drift.expected, drift.found)]
    keys = {setting.location.key for setting in settings}
    if configs.drifts("head_size"):
        keys |= {side.value_size_location.key for side in (configs.expected, configs.found) if side.value_size_location}
    return keys
