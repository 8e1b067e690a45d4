"""Finds in which order a tensor holds the rows of Q or K."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from math import log
from typing import NamedTuple

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rules.weights.match import Match
from tokcheck.compare.rules.weights.pairing import layout_kind
from tokcheck.compare.rules.weights.samples import sample_at
from tokcheck.compare.rules.weights.sampling import cosines
from tokcheck.model.tensor_edit import ReorderRows
from tokcheck.runtimes.network.placement import Placed

_PROJECTION = re.compile(r".*\.(?:attn_([qk])|([qk])_proj)\.(?:weight|bias)")
_SAMPLED_VALUES = 48 << 10
# Thresholds on the mean cosine. The true order scores 0.91 or more even at two bits, and the next best about 0.5.
_LIKELY, _LEAD = 0.8, 0.25
_MOST_ROWS = 1 << 20
_MOST_HEAD_COUNTS = 7


class RowOrder(NamedTuple):
    """Hugging Face's row order, permuted `times` times for `heads` heads. A `times` of -1 is the inverse."""

    times: int
    heads: int

    def source_row(self, row: int, size: int) -> int:
        head_size = size // self.heads
        start, place, half = row - row % head_size, row % head_size, head_size // 2
        for _ in range(abs(self.times)):
            place = place // 2 + place % 2 * half if self.times > 0 else place % half * 2 + place // half
        return start + place

    def row_of(self, source_row: int, size: int) -> int:
        return RowOrder(-self.times, self.heads).source_row(source_row, size)


class WrongOrder(NamedTuple):
    letter: str
    expected: RowOrder
    found: RowOrder
    size: int
    cosine: float

    @property
    def repair(self) -> ReorderRows:
        return _repair(self.expected, self.found, self.size)


@lru_cache(maxsize=8)
def _repair(expected: RowOrder, found: RowOrder, size: int) -> ReorderRows:
    return ReorderRows(tuple(found.row_of(expected.source_row(row, size), size) for row in range(size)))


def letter_of(name: str) -> str | None:
    found = _PROJECTION.fullmatch(name)
    return (found[1] or found[2]).upper() if found else None


def order_of(comparison: Comparison, match: Match, placed: Placed) -> WrongOrder | None:
    """None for any other tensor, and if no order explains the rows. A bias has a value for each row."""
    import numpy as np

    tensor, letter = placed.tensor, letter_of(placed.tensor.name)
    configs = [model.config for model in comparison.sides.values() if model.config]
    counts = [found.value for config in configs for found in (config.heads, config.kv_heads or config.heads) if found]
    size, width = tensor.shape[0], tensor.size // tensor.shape[0]
    heads = counts[letter == "K"] if counts else 0
    if not letter or heads < 1 or size % (2 * heads) or size > _MOST_ROWS or match.checkpoint.grain_for(placed) % width:
        return None
    expected = RowOrder(_is_interleaved(comparison, match), heads)
    rows = np.arange(min(max(_SAMPLED_VALUES // width, 4), size if width == 1 else 2 * size // heads, size))
    sample = sample_at(match.checkpoint, placed, rows[:, None] * width, width)
    scores: dict[RowOrder, float] = {}
    seen = set()
    for order in _possible_orders(expected, counts, size) if sample else ():
        held = tuple(expected.row_of(order.source_row(row, size), size) for row in rows.tolist())
        guess = (
            sample_at(match.checkpoint, placed, np.array(held)[:, None] * width, width) if held not in seen else None
        )
        seen.add(held)
        if sample and guess:
            sides = (values.T - values.mean() if width == 1 else values for values in (sample.found, guess.expected))
            scores[order] = float(cosines(*sides).mean())
    best, *others = sorted(scores, key=lambda order: -scores[order]) or [expected]
    # A few large values rule a bias, and may stay in place under several orders.
    leads = best != expected and (scores[best] - scores[others[0]] >= _LEAD or scores[best] > 0.9999)
    return WrongOrder(letter, expected, best, size, scores[best]) if leads and scores[best] >= _LIKELY else None


def _is_interleaved(comparison: Comparison, match: Match) -> bool:
    recipes = match.pairing.recipes
    ways = recipes.ways_to_make("gguf", "blk.#.attn_q.weight") if recipes else ()
    return layout_kind(comparison.candidate) == "gguf" and any(way.blocks for way in ways)


def _possible_orders(expected: RowOrder, counts: list[int], size: int) -> Iterator[RowOrder]:
    yield expected
    yield from (RowOrder(times, expected.heads) for times in (0, 1, 2, -1))
    ratios = [many // few for many in counts for few in counts if 0 < few < many]
    others = sorted(range(1, min(4 * expected.heads, 512) + 1), key=lambda heads: abs(log(heads / expected.heads)))
    possible = [
        heads for heads in dict.fromkeys((*counts, *ratios, 1, *others)) if heads > 0 and size % (2 * heads) == 0
    ]
    yield from (RowOrder(1, heads) for heads in possible[:_MOST_HEAD_COUNTS])
