"""Measures, element by element, what was added to each norm."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rules.weights.sampling import affordable, median
from tokcheck.compare.weight_pair import WeightPair, once_a_comparison, weight_pair
from tokcheck.model.tensor_edit import AddToValues
from tokcheck.runtimes.weights.tensors import StoredTensor

if TYPE_CHECKING:
    from tokcheck.runtimes.network.tensors import Floats

NORM = re.compile(r"(?:blk\.\d+\.)?\w*norm\w*\.weight")
# Shares of a value's size: what bfloat16 can lose in two additions, and what each type does.
_TOLERANCE = 2**-6
_ROUNDING = {"F32": 2**-22, "F16": 2**-9, "BF16": _TOLERANCE}


class Norm(NamedTuple):
    reference: StoredTensor
    tensor: StoredTensor
    expected: int  # the candidate's values less the reference's
    found: int | None  # None if that is not one whole number throughout
    deviation: float

    def restoring(self, flavour: str) -> AddToValues:
        assert self.found is not None
        amount = self.expected - self.found
        # llama.cpp's converter adds in float16 where that is the source's type.
        in_halves = flavour == "gguf" and self.reference.type_name == "F16"
        if self.deviation > _ROUNDING.get("F16" if in_halves else self.tensor.type_name, 0):
            return AddToValues(amount)
        values = self.reference.values() + self.expected if self.expected else self.reference.values()
        return AddToValues(amount, tuple((values.astype("f2") if in_halves else values).tolist()))


@once_a_comparison
def norms(comparison: Comparison) -> list[Norm]:
    pair = weight_pair(comparison)
    vectors = {name: tensors for name, tensors in pair.chosen(NORM).items() if len(tensors[0].shape) == 1}
    return [_measured(pair, name, *tensors) for name, tensors in vectors.items()]


def _measured(pair: WeightPair, name: str, reference: StoredTensor, candidate: StoredTensor) -> Norm:
    before, after = (pair.convention.norm_offset(s.config.flavour, name) for s in (pair.reference, pair.candidate))
    affordable(reference, 0, 1, 1)
    offset, deviation = _offset(reference.values(), candidate.values())
    return Norm(reference, candidate, after - before, offset if deviation <= _TOLERANCE else None, deviation)


def _offset(source: Floats, converted: Floats) -> tuple[int, float]:
    usable = (abs(source) < 1e15) & (abs(converted) < 1e15)
    if not usable.any():
        return 0, 1.0
    source, converted = source[usable], converted[usable]
    offset = round(median(converted - source))
    sizes = abs(source).clip(1).clip(abs(converted))
    return offset, float((abs(converted - source - offset) / sizes).max())
