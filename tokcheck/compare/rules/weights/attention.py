"""The order of the rows in Q and K."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.head_layouts import Layout, Projection, projections
from tokcheck.compare.rule import Fault, Stage, UncheckedError, pair_rule
from tokcheck.compare.weight_pair import weight_pair
from tokcheck.model.display import count, listing
from tokcheck.model.edit import Edit
from tokcheck.model.tensor_edit import ReorderRows

_WORDING = {
    "not permuted": "are not permuted: they are still in Hugging Face's order",
    "permuted": "are permuted, but this architecture and format keep Hugging Face's order",
    "twice": "are permuted twice",
    "backwards": "are permuted backwards",
    "wrong head count": "are permuted with the wrong head count",
}


@pair_rule(Stage.WEIGHTS, [needs.weights])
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
        raise UncheckedError("Q and K hold other weights than the reference's, so their order cannot be told")


def _fault(
    comparison: Comparison, wrong: list[tuple[Projection, Layout]], checked: int, unclear: list[Projection]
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
        "; ".join(parts),
        wrong[0][0].tensor.location,
        help="convert again" if unclear else "reorder the rows with `tokcheck fix --unsafe -o`, or convert again",
        notes=[*dict.fromkeys(counts), f"in {len(wrong)} of the {checked} matrices read: {listing(names, 2)}"],
        evidence={"causes": {cause: list(names) for cause, names in letters.items()}, "cosine": round(cosine, 3)},
        subjects=["qk-order"],
        # Half a repair would leave a file that is still broken, and looks mended.
        edits=[] if unclear else [Edit("tensors", _restoring(comparison, wrong), safe=False)],
    )


def _cause(found: Layout, expected: Layout) -> str:
    if found.heads != expected.heads:
        return "wrong head count" if expected.times else "permuted"
    return {0: "not permuted", 1: "permuted", 2: "twice", -1: "backwards"}[found.times]


def _restoring(comparison: Comparison, wrong: list[tuple[Projection, Layout]]) -> dict[str, ReorderRows]:
    tensors, changes = weight_pair(comparison).candidate.tensors, {}
    orders: dict[tuple[Layout, Layout, int], ReorderRows] = {}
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
    """An exporter may have spoilt the matrix and not its bias."""
    pair = weight_pair(comparison)
    reference, candidate = pair.reference.tensors.get(bias), pair.candidate.tensors[bias]
    if reference is None or not reference.shape == candidate.shape == (len(change.order),):
        return False
    item = next(item for item in projections(comparison) if bias.startswith(item.gguf_name.removesuffix("weight")))
    stored = Layout(pair.convention.is_interleaved_in(pair.reference.config.flavour), item.expected.heads)
    size, values = len(change.order), candidate.values()
    wanted = reference.values()[[stored.row_of(item.expected.source_row(row, size), size) for row in range(size)]]
    return bool(abs(values[list(change.order)] - wanted).sum() < abs(values - wanted).sum())
