"""Finds out which of the reference's embedding rows the candidate holds at an id."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.from_tokens import spread
from tokcheck.compare.rule import UncheckedError
from tokcheck.compare.rules.weights.sampling import (
    affordable,
    cosines,
    finite_rows,
    lengths,
    median,
    rows_across,
    runs_across,
)
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.memo import memoized
from tokcheck.runtimes.network.names import embedding_of
from tokcheck.runtimes.network.tensors import StoredTensor

if TYPE_CHECKING:
    from tokcheck.runtimes.network.decoding import Floats

RowsOfMoved = Literal["stayed", "moved", "unknown"]
# Cosines after centring: 0.78 for the worst row at two bits, and 0.02 between neighbours.
_ALIKE, _LEAD = 0.5, 0.25
_SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4)
_MOVED_BYTES = 256 << 10
_INTERCHANGEABLE = 0.05  # rows this near, as a share of a usual row's length, serve equally well


class Embeddings(NamedTuple):
    reference: StoredTensor
    candidate: StoredTensor
    size: int  # ids that have a row on both sides and a token in the reference
    centre: Floats  # rows share a direction, which would make any two look alike
    usual_length: float

    def likeness(self, found: Floats, expected: Floats) -> Floats:
        return cosines(found - self.centre, expected - self.centre)


class RowRun(NamedTuple):
    ids: list[int]
    shift: int | None  # a row's id here less its id in the reference; None if it is not found


@memoized
def embeddings(comparison: Comparison) -> Embeddings:
    reference, candidate = embedding_of(comparison.reference), embedding_of(comparison.candidate)
    if reference is None or candidate is None:
        raise UncheckedError(f"tokcheck finds no embedding in the {'candidate' if reference else 'reference'}")
    size = min(reference.row_count, candidate.row_count, len(comparison.reference.vocab))
    if reference.width != candidate.width or not size:
        raise UncheckedError("the two embeddings have different shapes")
    sample = finite_rows(reference, rows_across(reference, size))
    return Embeddings(reference, candidate, size, sample.mean(0), median(lengths(sample)))


@memoized
def sampled_runs(comparison: Comparison) -> list[RowRun]:
    """Samples runs of neighbouring rows and finds the shift of each. Ids whose tokens differ are left out."""
    pair, differing = embeddings(comparison), comparison.alignment.differing
    runs = ([i for i in run if i not in differing] for run in runs_across(pair.reference, pair.size))
    return [RowRun(ids, _shift(pair, ids)) for ids in runs if ids]


def has_other_embedding(comparison: Comparison) -> bool:
    """Whether most of the sampled rows match none of the reference's, shifted or not."""
    runs = sampled_runs(comparison)
    return sum(run.shift is None for run in runs) > len(runs) / 2


def _shift(pair: Embeddings, ids: list[int]) -> int | None:
    found = finite_rows(pair.candidate, ids)
    in_place = median(pair.likeness(found, finite_rows(pair.reference, ids)))
    if in_place >= _ALIKE:
        return 0
    for shift in (*_SHIFTS, pair.candidate.row_count - pair.reference.row_count):
        places = [place for place, i in enumerate(ids) if 0 <= i - shift < pair.reference.row_count]
        if len(places) > 1:
            expected = finite_rows(pair.reference, [ids[place] - shift for place in places])
            if median(pair.likeness(found[places], expected)) >= max(_ALIKE, in_place + _LEAD):
                return shift
    return None


def rows_of_moved(comparison: Comparison, ids: Sequence[int]) -> RowsOfMoved:
    """Whether the embedding rows at these ids are still the reference's, or went along with their tokens."""
    try:
        pair, places = embeddings(comparison), comparison.alignment.moved
        most = affordable(pair.reference, _MOVED_BYTES, 8, 64)
        moves = [(i, places[i]) for i in _in_runs([i for i in ids if i in places], most)]
        for tensor in (pair.reference, pair.candidate):  # read ahead: one request for each run of rows, not each row
            tensor.rows(i for move in moves for i in move if i < tensor.row_count)
        verdicts = {_verdict(pair, *move) for move in moves}
    except (UncheckedError, UnsupportedError):
        return "unknown"
    return "moved" if "moved" in verdicts else "stayed" if verdicts == {"stayed"} else "unknown"


def _in_runs(ids: list[int], most: int) -> list[int]:
    if len(ids) <= most:
        return ids
    return sorted({i for start in spread(range(len(ids) - 3), most // 4) for i in ids[start : start + 4]})


def _verdict(pair: Embeddings, home: int, place: int) -> RowsOfMoved:
    """Whether a token's row moved with it. The token is at `home` in the reference and at `place` here."""
    reference, candidate = pair.reference, pair.candidate
    if home >= reference.row_count:
        return "unknown"
    own = finite_rows(reference, [home])
    if place < candidate.row_count:
        found = finite_rows(candidate, [place])
        # Compare with the row that the reference has at `place`, or with the average row if it has none.
        rival = finite_rows(reference, [place]) if place < reference.row_count else pair.centre[None]
        gap = float(lengths(own - rival)[0])
        if gap > _INTERCHANGEABLE * pair.usual_length and _is_alike(pair, found, own):
            share = float(((found - rival) * (own - rival)).sum()) / gap**2
            if share > 0.25:
                return "moved" if share > 0.75 else "unknown"
    stayed = home < candidate.row_count and _is_alike(pair, finite_rows(candidate, [home]), own)
    return "stayed" if stayed and pair.usual_length else "unknown"


def _is_alike(pair: Embeddings, found: Floats, expected: Floats) -> bool:
    # A row at the centre has no direction left, and is judged by its distance.
    return bool(pair.likeness(found, expected)[0] >= _ALIKE or lengths(found - expected)[0] < lengths(expected)[0] / 8)
