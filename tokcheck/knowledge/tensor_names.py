"""How tensors' names are reduced, so that one entry of a table stands for every layer, expert and wrapper."""

from __future__ import annotations

import re
from typing import NamedTuple

LAYER, EXPERT = "#", "*"
# transformers adds, drops and reorders these as it loads and saves.
_WRAPPERS = re.compile(
    r"^(?:(?:model|language_model|text_model|thinker|transformer|backbone|gpt_neox|bert|roberta|distilbert)\.)+"
)
_LAYER = re.compile(r"(?:^|\.)(?:blk|layers?|blocks?|h)\.(\d{1,6})\.")
_EXPERT = re.compile(r"(?<=experts\.)\d{1,6}(?=\.)")


class TensorName(NamedTuple):
    pattern: str  # without wrappers, and with `LAYER` and `EXPERT` for the numbers
    layer: int | None
    expert: int | None

    @property
    def stacked(self) -> str:
        """The name that all of a layer's experts share."""
        return in_layer(self.pattern, self.layer)


def unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


def parsed(name: str) -> TensorName:
    pattern = unwrapped(name)
    if layer := _LAYER.search(pattern):
        pattern = pattern[: layer.start(1)] + LAYER + pattern[layer.end(1) :]
    expert = _EXPERT.search(pattern)
    return TensorName(_EXPERT.sub(EXPERT, pattern), layer and int(layer[1]), expert and int(expert[0]))


def in_layer(pattern: str, layer: int | None) -> str:
    return pattern if layer is None else pattern.replace(LAYER, str(layer))


def root_of(module: str) -> str:
    """A module's name with its wrappers, as far as its layer's number."""
    layer = _LAYER.search(f"{module}.")
    return module[: layer.start(1) - 1] if layer else module
