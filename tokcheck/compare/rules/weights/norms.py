"""The 1 that some formats add to a norm's weights, and others leave to the loader."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.weights.sampling import WeightPair, affordable, median, weight_pair
from tokcheck.model.display import listing
from tokcheck.model.edit import Edit
from tokcheck.model.memo import memoized
from tokcheck.model.tensor_edit import AddToValues
from tokcheck.runtimes.network.tensors import StoredTensor

_IN_MEMORY = "tokcheck sees only the files, not what a loader adds in memory"

if TYPE_CHECKING:
    from tokcheck.runtimes.network.decoding import Floats

NORM = re.compile(r"(?:blk\.\d+\.)?\w*norm\w*\.weight")
# Relative errors: what bfloat16 can lose in two additions, and what each type loses by rounding.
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


@rule(Stage.WEIGHTS, reads=["tensors"], effect="computes", fix="sometimes", needs=[needs.weights])
def norm_offset(comparison: Comparison) -> Iterator[Fault]:
    """The norm weights have had 1 added too often, or not often enough.

    Harm: every layer scales its input wrongly, and the model writes noise. Files cannot reveal what a loader adds in
    memory, so a file that passes can still be run wrongly.
    Example: an MLX folder that was converted twice, or a Gemma GGUF without the +1 that llama.cpp expects.
    Fix: add the difference (unsafe, and only to a new file).
    """
    measured = norms(comparison)
    pair = weight_pair(comparison)
    wrong = [norm for norm in measured if norm.found not in (None, norm.expected)]
    is_unclear = any(norm.found is None for norm in measured)
    if wrong:
        yield _fault(wrong, len(measured), is_unclear, pair.candidate.config.flavour)
    elif is_unclear:
        raise UncheckedError("the norms differ too much from the reference's to look for an offset")
    elif not measured and any("norm" in name for name in pair.reference.tensors):
        raise UncheckedError("the candidate has none of the reference's norms under a name that tokcheck knows")
    elif pair.convention.mlx_norm and pair.candidate.config.flavour == "mlx":
        message = f"the norms are stored with the +1 that mlx-lm expects; {_IN_MEMORY}"
        yield Fault(message, measured[0].tensor.location if measured else "", "note", subjects=["norms"])


def _fault(wrong: list[Norm], checked: int, is_unclear: bool, flavour: str) -> Fault:
    first = wrong[0]
    excess = (first.found or 0) - first.expected
    changes = {norm.tensor.name: norm.restoring(flavour) for norm in wrong}
    return Fault(
        f"the model will talk nonsense: the norm weights are {abs(excess)} too {'high' if excess > 0 else 'low'} "
        f"(offset {first.found:+} from the reference's, where this format needs {first.expected:+})",
        first.tensor.location,
        help="convert again" if is_unclear else "correct them with `tokcheck fix --unsafe -o`, or convert again",
        notes=[f"in every element of {len(wrong)} of the {checked} norms read: {listing(changes, 2)}", _IN_MEMORY],
        evidence={"offset": first.found, "expected": first.expected},
        subjects=["norms"],
        edits=[] if is_unclear else [Edit("tensors", changes, safe=False)],
    )


@memoized
def norms(comparison: Comparison) -> list[Norm]:
    pair = weight_pair(comparison)
    vectors = {name: tensors for name, tensors in pair.chosen(NORM).items() if len(tensors[0].shape) == 1}
    return [_measured(pair, name, *tensors) for name, tensors in vectors.items()]


def _measured(pair: WeightPair, name: str, reference: StoredTensor, candidate: StoredTensor) -> Norm:
    before, after = (pair.convention.norm_offset(s.config.flavour, name) for s in (pair.reference, pair.candidate))
    affordable(reference, 0, 1, 1)  # raises if the vector is too long to read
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
