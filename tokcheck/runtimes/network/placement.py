"""Where in the original checkpoint each value of a stored tensor belongs.

Two models are compared through these places, so either may be a GGUF, an MLX folder or the checkpoint itself. A place
counts a tensor's values in the order in which they are stored.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from math import gcd, prod
from typing import TYPE_CHECKING, NamedTuple

from tokcheck.knowledge.recipes import Formula, Recipe
from tokcheck.knowledge.tensor_names import in_layer, parsed
from tokcheck.runtimes.network.tensors import StoredTensor

if TYPE_CHECKING:
    from tokcheck.runtimes.network.decoding import Flags, Floats, Places


class Axis(NamedTuple):
    length: int
    step: int
    source_step: int


class Block(NamedTuple):
    """Values that lie at regular steps both in a tensor and in its source."""

    source: str
    start: int
    source_start: int
    axes: tuple[Axis, ...]

    @property
    def size(self) -> int:
        return prod(axis.length for axis in self.axes)

    @property
    def end(self) -> int:
        return self.start + sum((axis.length - 1) * axis.step for axis in self.axes) + 1

    @property
    def grain(self) -> int:
        """The length of the runs of values that stay together."""
        if not self.axes or self.axes[0][1:] != (1, 1):
            return 1
        steps = (step for axis in self.axes[1:] for step in axis[1:])
        return gcd(self.axes[0].length, self.start, self.source_start, *steps)

    @property
    def is_nested(self) -> bool:
        """Whether each axis steps past all the finer ones, so that no place is used twice."""
        reach = 0
        for length, step, _ in sorted(self.axes, key=lambda axis: axis.step):
            if step <= reach:
                return False
            reach += (length - 1) * step
        return True

    def reversed(self) -> Block:
        """The same block, as it leads from the source to the tensor."""
        axes = tuple(Axis(length, source_step, step) for length, step, source_step in self.axes)
        return Block(self.source, self.source_start, self.start, axes)

    def follow(self, places: Places) -> tuple[Flags, Places]:
        """Which of the tensor's places lie in the block, and where those are in the source."""
        rest, found = places - self.start, places * 0 + self.source_start
        is_inside = rest >= 0
        for length, step, source_step in sorted(self.axes, key=lambda axis: -axis.step):
            count, rest = divmod(rest, step)
            is_inside &= count < length
            found += count * source_step
        is_inside &= rest == 0
        return is_inside, found[is_inside]


class Placed(NamedTuple):
    tensor: StoredTensor
    blocks: tuple[Block, ...]
    recipe: Recipe = Recipe()
    # It is a guess from the name, and a converter may rightly have done something else. Only agreement then counts.
    is_guess: bool = False

    @property
    def is_rearranged(self) -> bool:
        return bool(self.recipe.blocks)

    @property
    def sources(self) -> set[str]:
        return {block.source for block in self.blocks}

    def stored(self, values: Floats) -> Floats:
        """What the tensor holds for these values of the checkpoint."""
        import numpy as np

        if self.recipe.is_negated_exponential:
            return np.asarray(-np.exp(values.clip(max=80)))
        return values * np.float32(self.recipe.times) + np.float32(self.recipe.adds)

    def original(self, values: Floats) -> Floats:
        import numpy as np

        if self.recipe.is_negated_exponential:
            return np.asarray(np.log((-values).clip(1e-30)))
        return (values - np.float32(self.recipe.adds)) / np.float32(self.recipe.times)


def as_copy(tensor: StoredTensor, source: str, source_start: int = 0, is_guess: bool = False) -> Placed:
    return Placed(tensor, (Block(source, 0, source_start, (Axis(tensor.size, 1, 1),)),), is_guess=is_guess)


def as_original(tensor: StoredTensor, name: str | None = None) -> Placed:
    """A tensor of the checkpoint itself. One expert's is a slice of the source that holds them all."""
    parts = parsed(name or tensor.name)
    return as_copy(tensor, parts.stacked, (parts.expert or 0) * tensor.size)


def by_recipe(tensor: StoredTensor, recipe: Recipe, sizes: Mapping[str, int]) -> Placed | None:
    """None unless the recipe's blocks fill the tensor exactly, with this model's sizes."""
    layer = parsed(tensor.name).layer
    if recipe.copies:
        return as_copy(tensor, in_layer(recipe.copies, layer))._replace(recipe=recipe)
    known = {**sizes, **{f"dim{axis}": size for axis, size in enumerate(tensor.shape)}}
    try:
        blocks = [_block(in_layer(source, layer), formulas, known) for source, *formulas in recipe.blocks]
    except (KeyError, ArithmeticError):
        return None
    fills = sum(block.size for block in blocks) == max(block.end for block in blocks) == tensor.size
    is_sound = fills and all(block.is_nested and block.reversed().is_nested for block in blocks)
    return Placed(tensor, tuple(blocks), recipe) if is_sound else None


def _block(source: str, formulas: Sequence[Formula], sizes: Mapping[str, int]) -> Block:
    start, source_start, *numbers = (_evaluated(formula, sizes) for formula in formulas)
    axes = (Axis(*numbers[first : first + 3]) for first in range(0, len(numbers), 3))
    return Block(source, start, source_start, tuple(axis for axis in axes if axis.length != 1))


def _evaluated(formula: Formula, sizes: Mapping[str, int]) -> int:
    """Raises `KeyError` for a size that is not known, and `ArithmeticError` unless the result is whole."""
    total = Fraction(0)
    for term in str(formula).split("+"):
        value = Fraction(1)
        for operator, word in re.findall(r"([*/]?)([\w.]+)", term):
            number = int(word) if word.isdecimal() else sizes[word]
            value = value / number if operator == "/" else value * number
        total += value
    if total.denominator != 1 or total >= 1 << 60:
        raise ArithmeticError(formula)
    return int(total)
