"""The order of the rows in Q and K."""

from __future__ import annotations

import re
from collections.abc import Iterator
from math import log
from typing import NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.weights.sampling import (
    WeightPair,
    affordable,
    are_floats,
    cosines,
    finite_rows,
    weight_pair,
)
from tokcheck.model.display import count, listing
from tokcheck.model.edit import Edit
from tokcheck.model.memo import memoized
from tokcheck.model.tensor_edit import ReorderRows
from tokcheck.runtimes.network.tensors import StoredTensor

_WORDING = {
    "not permuted": "are not permuted: they are still in Hugging Face's order",
    "permuted": "are permuted, but this architecture and format keep Hugging Face's order",
    "twice": "are permuted twice",
    "backwards": "are permuted backwards",
    "wrong head count": "are permuted with the wrong head count",
}

_PROJECTION = re.compile(r"blk\.\d+\.attn_[qk]\.weight")
_SAMPLE_BYTES = 96 << 10
# Thresholds on the mean cosine. The true order scores 0.91 or more even at two bits, and the next best about 0.5.
_CERTAIN, _LIKELY, _LEAD, _SAME_FLOATS = 0.9, 0.8, 0.25, 0.9995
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


class Projection(NamedTuple):
    gguf_name: str
    tensor: StoredTensor
    expected: RowOrder
    found: RowOrder | None  # None if no order explains the rows
    cosine: float
    has_other_values: bool

    @property
    def letter(self) -> str:
        return "Q" if ".attn_q." in self.gguf_name else "K"


@rule(Stage.WEIGHTS, reads=["tensors"], effect="computes", fix="sometimes", needs=[needs.weights])
def qk_row_order(comparison: Comparison) -> Iterator[Fault]:
    """The rows of the Q or K matrices are not permuted, permuted twice, or permuted with the wrong head count.

    Harm: rotary embeddings turn the wrong pairs of values. SmolLM2's perplexity goes from 13 to between 200 and 6,400.
    Example: an exporter that permutes K by the number of query heads under grouped-query attention.
    Fix: reorder the rows, which needs no quantizing (unsafe, and only to a new file).
    """
    measured = projections(comparison)
    wrong = [(item, item.found) for item in measured if item.found and item.found != item.expected]
    unclear = [item for item in measured if item.found is None]
    if wrong:
        yield _fault(comparison, wrong, len(measured), unclear)
    elif unclear:
        raise UncheckedError("the weights of Q and K differ from the reference's, so their row order is unknown")


def _fault(
    comparison: Comparison, wrong: list[tuple[Projection, RowOrder]], checked: int, unclear: list[Projection]
) -> Fault:
    letters: dict[str, dict[str, None]] = {}
    for item, found in sorted(wrong, key=lambda entry: entry[0].letter != "Q"):
        letters.setdefault(_cause(found, item.expected), {})[item.letter] = None
    parts = [f"the rows of {' and '.join(names)} {_WORDING[cause]}" for cause, names in letters.items()]
    counts = [
        f"{item.letter} was permuted as {count(found.heads, 'head')}, and has {item.expected.heads}"
        for item, found in wrong
        if found.heads != item.expected.heads
    ]
    names = [item.tensor.name for item, _ in wrong]
    cosine = min(item.cosine for item, _ in wrong)
    return Fault(
        f"the model will talk nonsense: {'; '.join(parts)}",
        wrong[0][0].tensor.location,
        help="convert again" if unclear else "reorder the rows with `tokcheck fix --unsafe -o`, or convert again",
        notes=[*dict.fromkeys(counts), f"in {len(wrong)} of the {checked} matrices read: {listing(names, 2)}"],
        evidence={"causes": {cause: list(names) for cause, names in letters.items()}, "cosine": round(cosine, 3)},
        subjects=["qk-order"],
        # Offer no edit unless every matrix is understood: a partly repaired file is still broken.
        edits=[] if unclear else [Edit("tensors", _restoring(comparison, wrong), safe=False)],
    )


def _cause(found: RowOrder, expected: RowOrder) -> str:
    if found.heads != expected.heads:
        return "wrong head count" if expected.times else "permuted"
    return {0: "not permuted", 1: "permuted", 2: "twice", -1: "backwards"}[found.times]


def _restoring(comparison: Comparison, wrong: list[tuple[Projection, RowOrder]]) -> dict[str, ReorderRows]:
    tensors, changes = weight_pair(comparison).candidate.tensors, {}
    orders: dict[tuple[RowOrder, RowOrder, int], ReorderRows] = {}
    for item, found in wrong:
        size = item.tensor.row_count
        if (key := (found, item.expected, size)) not in orders:
            rows = (found.row_of(item.expected.source_row(row, size), size) for row in range(size))
            orders[key] = ReorderRows(tuple(rows))
        changes[item.tensor.name] = orders[key]
        bias = item.gguf_name.removesuffix("weight") + "bias"
        if bias in tensors and _follows_the_rows(comparison, bias, orders[key]):
            changes[tensors[bias].name] = orders[key]
    return changes


def _follows_the_rows(comparison: Comparison, bias: str, change: ReorderRows) -> bool:
    """Whether the bias needs the same reordering. An exporter may have permuted the matrix and not its bias."""
    pair = weight_pair(comparison)
    reference, candidate = pair.reference.tensors.get(bias), pair.candidate.tensors[bias]
    if reference is None or not reference.shape == candidate.shape == (len(change.order),):
        return False
    item = next(item for item in projections(comparison) if bias.startswith(item.gguf_name.removesuffix("weight")))
    stored = RowOrder(pair.convention.is_interleaved_in(pair.reference.config.flavour), item.expected.heads)
    size, values = len(change.order), candidate.values()
    wanted = reference.values()[[stored.row_of(item.expected.source_row(row, size), size) for row in range(size)]]
    return bool(abs(values[list(change.order)] - wanted).sum() < abs(values - wanted).sum())


@memoized
def projections(comparison: Comparison) -> list[Projection]:
    pair = weight_pair(comparison)
    chosen = pair.chosen(_PROJECTION)
    # Checkpoints with other tensor names, such as Meta's and Mistral's own, also order the rows differently.
    names = [tensor.name for tensors in chosen.values() for tensor in tensors]
    if not chosen or not all(name.startswith("blk.") or name.endswith("_proj.weight") for name in names):
        raise UncheckedError("one of the models does not store Q and K as plain, separate matrices")
    return [_measured(pair, name, *tensors) for name, tensors in chosen.items()]


def _measured(pair: WeightPair, name: str, reference: StoredTensor, candidate: StoredTensor) -> Projection:
    size, heads = reference.row_count, _own_heads(pair, name)
    if len(reference.shape) != 2 or heads < 1 or size % (2 * heads) or size > _MOST_ROWS:
        raise UncheckedError("the reference's head counts do not fit its Q and K matrices")
    stored, expected = (
        RowOrder(pair.convention.is_interleaved_in(side.config.flavour), heads)
        for side in (pair.reference, pair.candidate)
    )
    rows = range(min(affordable(reference, _SAMPLE_BYTES, 4, 2 * size // heads), size))
    values, seen = finite_rows(candidate, rows), set()
    scores: dict[RowOrder, float] = {}
    for layout in _possible_orders(pair, expected, size):
        predicted = tuple(stored.row_of(layout.source_row(row, size), size) for row in rows)
        if predicted not in seen and scores.get(expected, 0.0) < _CERTAIN:
            seen.add(predicted)
            scores[layout] = float(cosines(values, finite_rows(reference, list(predicted))).mean())
    best, *others = sorted(scores, key=lambda layout: -scores[layout])
    leads = best == expected or scores[best] - scores[others[0]] >= _LEAD
    found = best if leads and scores[best] >= _LIKELY else None
    differs = found is None or (are_floats(reference, candidate) and scores[best] < _SAME_FLOATS)
    return Projection(name, candidate, expected, found, scores[best], differs)


def _own_heads(pair: WeightPair, name: str) -> int:
    config = pair.reference.config
    heads = config.heads if ".attn_q." in name else config.kv_heads or config.heads
    return heads.value if heads else 0


def _possible_orders(pair: WeightPair, expected: RowOrder, size: int) -> Iterator[RowOrder]:
    yield expected
    yield from (RowOrder(times, expected.heads) for times in (0, 1, 2, -1))
    configs = pair.reference.config, pair.candidate.config
    counts = [found.value for config in configs for found in (config.heads, config.kv_heads) if found]
    ratios = [many // few for many in counts for few in counts if 0 < few < many]
    others = sorted(range(1, min(4 * expected.heads, 512) + 1), key=lambda heads: abs(log(heads / expected.heads)))
    possible = [
        heads for heads in dict.fromkeys((*counts, *ratios, 1, *others)) if heads > 0 and size % (2 * heads) == 0
    ]
    yield from (RowOrder(1, heads) for heads in possible[:_MOST_HEAD_COUNTS])
