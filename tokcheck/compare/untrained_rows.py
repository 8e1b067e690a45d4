"""Tells the embedding rows that training never touched."""

from __future__ import annotations

from tokcheck.compare.rules.weights.sampling import affordable, finite_rows, lengths, median, rows_across
from tokcheck.runtimes.network.names import embedding_of
from tokcheck.runtimes.runtime import Loaded
from tokcheck.runtimes.weights.tensors import StoredTensor

# Shares of a usual row's length. Untrained markers lie within 0.022 of another special, trained ones 0.126 away.
_EMPTY, _TWIN = 0.01, 0.05
# Of a usual row's distance from the average.
_AVERAGE = 0.25
_SPECIAL_BYTES = 256 << 10
_MOST_TOKENS = 16


def untrained(model: Loaded, ids: list[int]) -> dict[int, str]:
    """Of these special tokens, those whose row looks untrained, each with the sign of it."""
    embedding = embedding_of(model)
    ids = [i for i in ids if embedding and i < embedding.row_count][:_MOST_TOKENS]
    if not (embedding and ids):
        return {}
    sample = finite_rows(embedding, rows_across(embedding, len(model.vocab)))
    centre, usual = sample.mean(0), median(lengths(sample))
    spread = median(lengths(sample - centre))
    specials = _specials_near(model, embedding, ids)
    rows, reasons = finite_rows(embedding, specials), {}
    for i in ids if spread > _TWIN * usual else ():
        row = rows[specials.index(i)]
        twins = [j for j, gap in zip(specials, lengths(rows - row), strict=True) if j != i and gap < _TWIN * usual]
        if lengths(row) < _EMPTY * usual:
            reasons[i] = "is all but zero"
        elif twins:
            reasons[i] = f"is all but equal to that of {model.describe(twins[0])}"
        elif lengths(row - centre) < _AVERAGE * spread:
            reasons[i] = "is all but the average row"
    return reasons


def _specials_near(model: Loaded, embedding: StoredTensor, ids: list[int]) -> list[int]:
    """These ids, and the special tokens closest to them."""
    near = {j for i in ids for j in range(i - 64, i + 65)}.intersection(model.whole_ids)
    ranked = sorted((j for j in near if j < embedding.row_count), key=lambda j: (min(abs(j - i) for i in ids), j))
    return sorted({*ids, *ranked[: affordable(embedding, _SPECIAL_BYTES, 8, 64)]})
