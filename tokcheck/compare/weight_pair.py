"""The tensors that a candidate and its reference have in common."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import UncheckedError
from tokcheck.compare.weight_depth import in_chosen_layers
from tokcheck.model.display import quote
from tokcheck.runtimes.network.config import ModelConfig
from tokcheck.runtimes.network.conventions import CONVENTIONS, Convention, known_architecture
from tokcheck.runtimes.network.dispatch import model_config
from tokcheck.runtimes.network.names import by_gguf_name
from tokcheck.runtimes.runtime import Loaded
from tokcheck.runtimes.weights.tensors import StoredTensor

T = TypeVar("T")


def once_a_comparison(function: Callable[[Comparison], T]) -> Callable[[Comparison], T]:
    """Several rules ask for the same measurement."""
    results: WeakKeyDictionary[Comparison, T] = WeakKeyDictionary()

    @wraps(function)
    def remembering(comparison: Comparison) -> T:
        if comparison not in results:
            results[comparison] = function(comparison)
        return results[comparison]

    return remembering


class Side(NamedTuple):
    config: ModelConfig
    architecture: str
    tensors: dict[str, StoredTensor]  # by GGUF name


class WeightPair(NamedTuple):
    reference: Side
    candidate: Side

    @property
    def convention(self) -> Convention:
        return CONVENTIONS[self.reference.architecture]

    def chosen(self, pattern: re.Pattern[str]) -> dict[str, tuple[StoredTensor, StoredTensor]]:
        left, right = self.reference.tensors, self.candidate.tensors
        names = in_chosen_layers(name for name in left if name in right and pattern.fullmatch(name))
        if odd := next((name for name in names if left[name].shape != right[name].shape), None):
            raise UncheckedError(f"{quote(right[odd].name)} has another shape than in the reference")
        return {name: (left[name], right[name]) for name in names}


@once_a_comparison
def weight_pair(comparison: Comparison) -> WeightPair:
    pair = WeightPair(_side(comparison.reference, "reference"), _side(comparison.candidate, "candidate"))
    if pair.reference.architecture != pair.candidate.architecture:
        raise UncheckedError("the two have different architectures")
    return pair


def _side(model: Loaded, role: str) -> Side:
    config = model_config(model)
    if config is None or not (config.model_type or config.architecture):
        raise UncheckedError(f"the {role} does not name its architecture")
    if (architecture := known_architecture(config)) is None:
        name = config.model_type or config.architecture
        raise UncheckedError(f"how the architecture {quote(name.value if name else '')} stores weights is not known")
    return Side(config, architecture, by_gguf_name(model, architecture))
