"""What the laws about a model's list of tensors share: when they apply, and how they are reported."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tokcheck.compare.needs import Sides, Unmet, unread_weights
from tokcheck.compare.rule import Fault, Subject
from tokcheck.model.display import count, listing, quote
from tokcheck.model.parts import Gap
from tokcheck.model.setting import Location
from tokcheck.runtimes.network.names import layer_of

_SMALLEST_LAYER = 3  # tensors: a norm and two matrices


class WrongSize(NamedTuple):
    tensor: str
    found: int
    expected: int
    key: Location  # of the setting that calls for the size
    subject: str


def has_layers(sides: Sides) -> Unmet | None:
    """Needs the whole list of a network's tensors. An extract, such as an embedding alone, is not meant to be run."""
    if unread := unread_weights(sides):
        return unread
    for name, model in sides.items():
        if model.network.lacks_shards():
            return Unmet(f"a file of the weights of {name} is missing")
        sizes = Counter(layer for layer in map(layer_of, model.tensors) if layer is not None)
        if max(sizes.values(), default=0) < _SMALLEST_LAYER:
            return Unmet(f"{name} has no whole layer", Gap.ABSENT)
    return None


def sample(names: Iterable[str]) -> str:
    return listing((quote(name, 80) for name in names), 3)


def missing_fault(effect: str, names: Sequence[str], subjects: Sequence[Subject] = ()) -> Fault:
    return Fault(
        f"{effect}, because it lacks {count(names, 'tensor')}: {sample(names)}",
        names[0],
        help="save or convert the model again, from a checkpoint that has them",
        evidence={"tensors": list(names)},
        subjects=["tensor names", *subjects],
    )


def size_fault(wrong: Sequence[WrongSize]) -> Fault:
    first = wrong[0]
    return Fault(
        f"the model will not load: {quote(first.tensor, 80)} has a size of {first.found:,} "
        f"where {quote(first.key.key)} calls for {first.expected:,}",
        first.key,
        help="correct the setting if the tensors are right, or else save or convert the model again",
        notes=[f"in total, {count(wrong, 'size')} do not fit"] if len(wrong) > 1 else [],
        evidence={"tensors": list(dict.fromkeys(it.tensor for it in wrong))},
        subjects=sorted({subject for it in wrong for subject in (it.subject, it.key.key)}),
    )
