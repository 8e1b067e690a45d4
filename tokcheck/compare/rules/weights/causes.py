"""Tries explanations on each tensor that differs from the reference's, until one gives its values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, NamedTuple

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rules.weights import row_orders
from tokcheck.compare.rules.weights.match import ON_THE_HUB, RESCALED, Compared, Match, match_of
from tokcheck.compare.rules.weights.samples import Sample, length_of, sample_at, sample_of
from tokcheck.compare.rules.weights.sampling import median
from tokcheck.knowledge.tensor_names import parsed
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.memo import memoized
from tokcheck.model.report import TensorCount
from tokcheck.model.tensor_edit import CopyOf, ReorderRows, TensorChange, Transpose
from tokcheck.runtimes.network.decoding import from_floats, to_floats
from tokcheck.runtimes.network.placement import Placed, as_copy
from tokcheck.runtimes.network.tensors import StoredTensor

CauseKind = Literal[
    "zeros", "type", "offset", "scaled", "swapped", "row order", "not rearranged", "transposed", "experts",
    "unrelated", "near",
]  # fmt: skip
# A fine-tune stays nearer than this to its base, and so does the coarsest quantization to its source.
NEAR = 0.7
_OTHER_HALF_TYPE = {"F16": "BF16", "BF16": "F16"}
# After this many tensors of one role have had no explanation, the others are taken to have none either.
_MOST_FAILURES = 3
_WORTH_A_SEARCH = 0.3  # any misplacing gives a larger error
_MOST_RIVALS, _SIDE_OF_PATCH = 12, 16
_MOST_REORDERED_ROWS = _MOST_EXCERPTS_TRIED = 1 << 20


@dataclass(frozen=True)
class TensorCause:
    compared: Compared
    kind: CauseKind
    # The other tensor's name, the right type, the factor, the offset, the order of the rows, or the share of zeros.
    detail: object = None
    repair: TensorChange | None = None

    @property
    def tensor(self) -> StoredTensor:
        return self.compared.tensor


class Diagnosis(NamedTuple):
    match: Match
    causes: list[TensorCause]
    undecided: dict[str, str]  # the tensors whose difference proves nothing, each with the reason

    def of_kind(self, *kinds: CauseKind) -> list[TensorCause]:
        return [cause for cause in self.causes if cause.kind in kinds]

    def why_not_compared(self, is_wanted: Callable[[str], object]) -> str | None:
        """The reason for the first such tensor. A smaller sample on the Hub is none."""
        reasons = (self.match.not_compared | self.undecided).items()
        return next((reason for name, reason in reasons if is_wanted(name) and reason != ON_THE_HUB), None)

    @property
    def tally(self) -> TensorCount:
        return self.match.count(self.undecided)

    @property
    def is_other_checkpoint(self) -> bool:
        """Whether differences without a cause are all over the model, or at least all over one kind of matrix."""
        unexplained = [it for it in self.of_kind("near", "unrelated") if len(it.tensor.shape) > 1]
        matrices = sum(len(it.tensor.shape) > 1 for it in self.match.compared)
        near = self.of_kind("near")
        return len(unexplained) > matrices / 2 or (len(near) > 2 and len(near) > len(self.match.compared) / 10)


@memoized
def diagnosis_of(comparison: Comparison) -> Diagnosis:
    match = match_of(comparison)
    detective = _Detective(match, comparison)
    causes = [detective.cause_of(compared) for compared in match.differing]
    is_rescaled = sum(detective.have_column_factors) > max(len(detective.have_column_factors) / 5, 1)
    undecided = {}
    for cause in (it for it in causes if it.kind not in ("zeros", "type")):
        if cause.compared.doubt:
            undecided[cause.tensor.name] = cause.compared.doubt
        elif is_rescaled and cause.kind in ("near", "unrelated", "scaled"):
            undecided[cause.tensor.name] = RESCALED
    return Diagnosis(match, [it for it in causes if it.tensor.name not in undecided], undecided)


def explains(guess: Sample | None, plain: Sample) -> bool:
    """A guess must fit outright, or else fit as a fine-tune does and far better than no guess."""
    return guess is not None and (
        guess.agrees or (guess.error < min(NEAR, plain.error / 2) and guess.found.shape[0] > 1)
    )


class _Detective:
    def __init__(self, match: Match, comparison: Comparison) -> None:
        self._match, self._checkpoint, self._comparison = match, match.checkpoint, comparison
        self._failures: Counter[tuple[str, CauseKind]] = Counter()
        self._excerpts_tried = 0
        # For each matrix that had no cause: whether it has a factor on each column, as AWQ leaves it.
        self.have_column_factors: list[bool] = []
        self._alike: dict[bytes, list[Compared]] = {}
        for compared in match.compared:
            self._alike.setdefault(compared.excerpt.places, []).append(compared)

    def cause_of(self, compared: Compared) -> TensorCause:
        kind: CauseKind = "near" if compared.error < NEAR else "unrelated"
        role, tensor = (parsed(compared.tensor.name).pattern, kind), compared.tensor
        other, is_hopeless = self._lookalike(compared), self._failures[role] >= _MOST_FAILURES
        if is_hopeless and len(tensor.shape) > 1 and other is None and (compared.excerpt.found == 0).mean() < 0.2:
            return TensorCause(compared, kind)
        with suppress(UnsupportedError):
            sample = self._match.sample(compared)
            causes = self._plain_causes(compared, sample, other)
            if not (is_hopeless or compared.doubt) and (sample.error > _WORTH_A_SEARCH or len(tensor.shape) == 1):
                causes = chain(causes, self._costly_causes(compared, sample))
            if cause := next(causes, None):
                return cause
            self._failures[role] += 1
            if len(tensor.shape) > 1:
                self.have_column_factors.append(_has_column_factors(sample))
        return TensorCause(compared, kind)

    def _plain_causes(self, compared: Compared, sample: Sample, lookalike: Compared | None) -> Iterator[TensorCause]:
        found, expected, tensor = sample.found, sample.expected, compared.tensor
        if not found.any():
            yield TensorCause(compared, "zeros", 1.0)
        if _has_run_of_zeros(sample):
            yield TensorCause(compared, "zeros", float((found == 0).mean()))
        if other := _OTHER_HALF_TYPE.get(tensor.type_name):
            import numpy as np

            with np.errstate(all="ignore"):
                reread = from_floats(other, np.frombuffer(to_floats(tensor.type_name, found), "u1"))
            if explains(replace(sample, found=np.nan_to_num(reread).reshape(found.shape)), sample):
                yield TensorCause(compared, "type", other)
        if len(tensor.shape) == 1 and (offset := round(median(found - expected))) and _is_offset(sample, offset):
            yield TensorCause(compared, "offset", offset)
        if lookalike and explains(sample.expecting(self._match.sample(lookalike).expected), sample):
            yield TensorCause(compared, "swapped", lookalike.tensor.name)
        scaled = sample.expecting(expected * sample.scale)
        if abs(sample.scale - 1) > 0.04 and scaled.agrees and scaled.error < min(NEAR, sample.error / 1.5):
            yield TensorCause(compared, "scaled", sample.scale)

    def _lookalike(self, compared: Compared) -> Compared | None:
        """The tensor whose values this one seems to hold. That other need not be wrong itself."""
        import numpy as np

        others = [it for it in self._alike[compared.excerpt.places] if it is not compared]
        self._excerpts_tried += len(others)
        if not others or self._excerpts_tried > _MOST_EXCERPTS_TRIED:
            return None
        found, expected = compared.excerpt.found, compared.excerpt.expected
        gaps = np.square(np.stack([it.excerpt.expected for it in others]) - found, dtype="f8").sum(1)
        return others[int(gaps.argmin())] if gaps.min() < np.square(expected - found, dtype="f8").sum() / 3 else None

    def _costly_causes(self, compared: Compared, sample: Sample) -> Iterator[TensorCause]:
        placed, tensor = compared.placed, compared.tensor
        if order := row_orders.order_of(self._comparison, self._match, placed):
            yield TensorCause(compared, "row order", order, order.repair)
        if placed.is_rearranged and len(placed.sources) == 1:
            source = placed.blocks[0].source
            plain = as_copy(tensor, source)._replace(recipe=placed.recipe._replace(blocks=()))
            if self._checkpoint.size_of(source) == tensor.size and self._fits(plain, compared, sample):
                yield TensorCause(compared, "not rearranged", repair=self._rearranging(placed))
        if len(tensor.shape) == 2 and self._is_transposed(placed, sample):
            is_plain = tensor.type_name in ("F32", "F16", "BF16") and self._has_its_shape(placed)
            yield TensorCause(compared, "transposed", repair=Transpose() if is_plain else None)
        if len(tensor.shape) == 3 and (experts := self._expert_order(placed)):
            yield TensorCause(compared, "experts", experts, ReorderRows(tuple(map(experts.index, range(len(experts))))))
        for name, rival in self._rivals(placed):
            if self._fits(rival, compared, sample):
                yield TensorCause(compared, "swapped", name)

    def _fits(self, placed: Placed, compared: Compared, sample: Sample) -> bool:
        return explains(sample_of(self._checkpoint, placed, compared.rows), sample)

    def _has_its_shape(self, placed: Placed) -> bool:
        return placed.is_rearranged or self._checkpoint.holding(placed)[0].tensor.shape == placed.tensor.shape

    def _is_transposed(self, placed: Placed, sample: Sample) -> bool:
        """Whether the values are stored column by column, whichever shape the file states."""
        import numpy as np

        tensor = placed.tensor
        rows, width = tensor.shape if self._has_its_shape(placed) else tensor.shape[::-1]
        down, across = (np.arange(size // 3, size)[:_SIDE_OF_PATCH] for size in (rows, width))
        patch = sample_at(self._checkpoint, placed, down[:, None] * width + across, 1)
        found = tensor.take((down[:, None] + across * rows).ravel(), 1)
        return patch is not None and explains(
            replace(patch, found=np.nan_to_num(found).reshape(patch.found.shape)), sample
        )

    def _expert_order(self, placed: Placed) -> list[int] | None:
        """For each place, the expert that is there. None unless every expert is there once."""
        import numpy as np

        (count, rows, width), length = placed.tensor.shape, self._checkpoint.grain_for(placed)
        columns = np.arange(0, width, length)[: 2 * _SIDE_OF_PATCH]
        sample = sample_at(
            self._checkpoint, placed, (np.arange(count)[:, None] * rows + rows // 2) * width + columns, length
        )
        if sample is None:
            return None
        order = [int(np.square(sample.expected - row, dtype="f8").sum(1).argmin()) for row in sample.found]
        return (
            order if len(set(order)) == count and explains(sample.expecting(sample.expected[order]), sample) else None
        )

    def _rearranging(self, placed: Placed) -> ReorderRows | None:
        import numpy as np

        tensor = placed.tensor
        unit, count = (1, tensor.size) if len(tensor.shape) == 1 else (tensor.width, tensor.row_count)
        if len(tensor.shape) > 2 or count > _MOST_REORDERED_ROWS or any(it.grain % unit for it in placed.blocks):
            return None
        order = np.zeros(count, int)
        for block in placed.blocks:
            is_inside, places = block.follow(np.arange(count) * unit)
            order[is_inside] = places // unit
        return ReorderRows(tuple(order.tolist()))

    def _rivals(self, placed: Placed) -> Iterator[tuple[str, Placed]]:
        """The tensor as it would be if it had been made of another source of its layer, before the conversion."""
        if len(placed.sources) > 1:
            return
        source, layer = placed.blocks[0].source, parsed(placed.tensor.name).layer
        in_layer = (it for it in self._checkpoint.tensors if parsed(it.tensor.name).layer == layer)
        names = {it.blocks[0].source: it.tensor.name for it in in_layer if it.blocks[0].source != source}
        alike = [other for other in names if self._checkpoint.size_of(other) == self._checkpoint.size_of(source)]
        for other in alike[:_MOST_RIVALS]:
            yield names[other], placed._replace(blocks=tuple(block._replace(source=other) for block in placed.blocks))


def with_swaps_repaired(causes: list[TensorCause]) -> list[TensorCause]:
    """Where tensors of one type hold each other's values, their bytes can go back."""
    by_name = {cause.tensor.name: cause for cause in causes}
    holders = {cause.detail: cause.tensor for cause in causes}
    if holders.keys() != by_name.keys():
        return causes
    stored_alike = all(holders[name].is_stored_like(cause.tensor) for name, cause in by_name.items())
    return [replace(it, repair=CopyOf(holders[name].name)) for name, it in by_name.items()] if stored_alike else causes


def _has_run_of_zeros(sample: Sample) -> bool:
    """Coarse quantizing turns many single values into zeros, but never a long run of large ones."""
    import numpy as np

    length = min(32, sample.found.shape[1])
    found, expected = (
        it.ravel()[: it.size - it.size % length].reshape(-1, length) for it in (sample.found, sample.expected)
    )
    lost = expected[~found.any(1)]
    rest = sample.expecting(np.where(sample.found == 0, 0, sample.expected))
    return length > 4 and length_of(lost) > length_of(sample.found - sample.expected) / 2 and rest.error < NEAR


def _is_offset(sample: Sample, offset: int) -> bool:
    """Adding in bfloat16 loses the low bits of every value, and may have been done twice."""
    sizes = abs(sample.expected).clip(1).clip(abs(sample.found))
    return bool((abs(sample.found - sample.expected - offset) / sizes).max() <= 2**-6)


def _has_column_factors(sample: Sample) -> bool:
    if len(sample.found) < 4:
        return False
    found, expected = (it.astype("f8") for it in (sample.found, sample.expected))
    factors = (found * expected).sum(0) / ((expected**2).sum(0) + 1e-30)
    scaled = sample.expecting((expected * factors).astype("f4"))
    return bool((factors > 0).mean() > 0.9) and scaled.agrees and scaled.error < sample.error / 2
