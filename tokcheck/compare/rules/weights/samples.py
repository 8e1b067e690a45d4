"""Reads the same values from a tensor and from the reference, and measures how far apart they are."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from tokcheck.runtimes.network.checkpoint import Checkpoint
from tokcheck.runtimes.network.placement import Placed
from tokcheck.runtimes.network.precision import least_value_of, noise_of
from tokcheck.runtimes.network.tensors import StoredTensor

if TYPE_CHECKING:
    from tokcheck.runtimes.network.decoding import Floats, Places

WHOLE_UP_TO = 1 << 14  # values
# Where a tensor is transposed, each of its columns is a row of the reference, so only this many are read.
_TRANSPOSED_COLUMNS, _TRANSPOSED_RUN = 16, 6
_LARGEST = 1e15  # beyond this a square would overflow


def spread_rows(tensor: StoredTensor, count: int, usable: int) -> list[int]:
    """A row from each part of the tensor, and its last. Tensors of one shape get the same ones."""
    if tensor.size <= WHOLE_UP_TO or usable <= count:
        return list(range(usable))
    draw = random.Random(usable)
    return [
        *(draw.randrange(part * usable // count, (part + 1) * usable // count) for part in range(count - 1)),
        usable - 1,
    ]


def length_of(values: Floats) -> float:
    return float((values.astype("f8") ** 2).sum() ** 0.5)


class Noise(NamedTuple):
    """What storing the two sides explains."""

    share: float
    least_value: float
    # What the reference's stored values have added to them. Its rounding grows with that.
    offset: float

    @classmethod
    def of(cls, placed: Placed, holders: Sequence[Placed]) -> Noise:
        share = noise_of(placed.tensor) + max(noise_of(it.tensor) for it in holders)
        # A small error in an exponent is a larger share of the result.
        share *= 4 if any(it.recipe.is_negated_exponential for it in (placed, *holders)) else 1
        least = max(least_value_of(it.tensor) for it in (placed, *holders))
        return cls(min(share, 0.85), least, max(abs(it.recipe.adds) for it in holders))


@dataclass(frozen=True)
class Sample:
    """Some rows of one tensor, or a few columns of them, as they are stored and as they should be."""

    placed: Placed
    starts: Places  # by row, the places at which its runs start
    run_length: int
    found: Floats
    expected: Floats
    noise: Noise

    @property
    def error(self) -> float:
        """As a share of the expected values. Unrelated values give 1.4, and zeros 1."""
        return length_of(self.found - self.expected) / max(length_of(self.expected), 1e-30)

    @property
    def scale(self) -> float:
        """The factor by which the expected values come nearest to those found."""
        return float((self.found.astype("f8") * self.expected).sum()) / max(length_of(self.expected) ** 2, 1e-60)

    @property
    def agrees(self) -> bool:
        import numpy as np

        share, least, offset = self.noise
        errors, sizes = (np.sqrt((it.astype("f8") ** 2).mean(1)) for it in (self.found - self.expected, self.expected))
        usual = float(np.sqrt((sizes**2).mean()))
        if float(np.sqrt((errors**2).mean())) > share * (usual + offset) + least:
            return False
        # One row varies more than several do, and a small row may share its rounding with large ones.
        if (errors > min(2 * share, 0.95) * (sizes.clip(usual / 2) + offset) + least).any():
            return False
        # Rounding averages out over many values, and a common factor does not.
        drift = share**2 + 0.02 + 3 * share / self.found.size**0.5
        return usual < 20 * least or offset > 0 or abs(self.scale - 1) <= drift

    def expecting(self, values: Floats) -> Sample:
        return replace(self, expected=values.reshape(self.found.shape))

    def expected_at(self, checkpoint: Checkpoint, placed: Placed, starts: Places | None = None) -> Sample | None:
        """The same found values, held against what belongs in another tensor or at other places."""
        if checkpoint.grain_for(placed) % self.run_length:
            return None
        places = (self.starts if starts is None else starts).ravel()
        values, is_known = checkpoint.values_for(placed, places, self.run_length)
        return self.expecting(_usable(placed.stored(values))) if is_known.all() else None


def _usable(values: Floats) -> Floats:
    import numpy as np

    return np.nan_to_num(values).clip(-_LARGEST, _LARGEST)


def sample_of(checkpoint: Checkpoint, placed: Placed, rows: Sequence[int], every_column: bool = False) -> Sample | None:
    """None if the reference does not hold all of these values."""
    import numpy as np

    tensor, length = placed.tensor, checkpoint.grain_for(placed)
    columns = range(0, tensor.width, length)
    if length == 1 and tensor.size > WHOLE_UP_TO and len(tensor.shape) > 1 and not every_column:
        columns = columns[tensor.width // 3 :][:_TRANSPOSED_COLUMNS]
        rows = sorted({max(row - back, 0) for row in rows[-4:] for back in range(_TRANSPOSED_RUN)})
    return sample_at(checkpoint, placed, np.array(rows)[:, None] * tensor.width + np.array(columns), length)


def sample_at(checkpoint: Checkpoint, placed: Placed, starts: Places, length: int) -> Sample | None:
    import numpy as np

    values, is_known = checkpoint.values_for(placed, starts.ravel(), length)
    if not is_known.all():
        return None
    expected, found = placed.stored(values), placed.tensor.take(starts.ravel(), length)
    # NaN and Inf have a rule of their own.
    is_odd = ~(np.isfinite(expected) & np.isfinite(found))
    expected, found = (_usable(np.where(is_odd, 0, it)).reshape(len(starts), -1) for it in (expected, found))
    return Sample(placed, starts, length, found, expected, Noise.of(placed, checkpoint.holding(placed)))
