"""The order of the rows in Q and K."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.weights.causes import TensorCause, diagnosis_of
from tokcheck.compare.rules.weights.row_orders import WrongOrder, letter_of
from tokcheck.model.display import count, listing
from tokcheck.model.edit import Edit
from tokcheck.runtimes.network.names import layer_of

_WORDING = {
    "not permuted": "are not permuted: they are still in Hugging Face's order",
    "permuted": "are permuted, but this architecture and format keep Hugging Face's order",
    "twice": "are permuted twice",
    "backwards": "are permuted backwards",
    "wrong head count": "are permuted with the wrong head count",
}


@rule(Stage.WEIGHTS, reads=["tensors"], effect="computes", fix="sometimes", needs=[needs.weights])
def qk_row_order(comparison: Comparison) -> Iterator[Fault]:
    """The rows of the Q or K matrices are not permuted, permuted twice, or permuted with the wrong head count.

    Harm: rotary embeddings turn the wrong pairs of values. SmolLM2's perplexity goes from 13 to between 200 and 6,400.
    Example: an exporter that permutes K by the number of query heads under grouped-query attention.
    Fix: reorder the rows, which needs no quantizing (unsafe, and only to a new file).
    """
    diagnosis = diagnosis_of(comparison)
    wrong = [(it, it.detail) for it in diagnosis.of_kind("row order") if isinstance(it.detail, WrongOrder)]
    is_unclear = any(letter_of(it.tensor.name) and len(it.tensor.shape) > 1 for it in diagnosis.of_kind("unrelated"))
    if wrong:
        checked = sum(bool(letter_of(it.tensor.name)) for it in diagnosis.match.compared)
        yield _fault(wrong, checked, is_unclear or any(map(letter_of, diagnosis.tally.not_compared)))
    elif is_unclear:
        raise UncheckedError("the weights of Q and K differ from the reference's, so their row order is unknown")
    elif reason := diagnosis.why_not_compared(letter_of):
        raise UncheckedError(reason)


def _fault(wrong: list[tuple[TensorCause, WrongOrder]], checked: int, is_unclear: bool) -> Fault:
    wrong = sorted(
        wrong, key=lambda it: (layer_of(it[0].tensor.name) or 0, -len(it[0].tensor.shape), it[1].letter != "Q")
    )
    letters: dict[str, dict[str, None]] = {}
    for _, order in wrong:
        letters.setdefault(_cause(order), {})[order.letter] = None
    parts = [f"the rows of {' and '.join(names)} {_WORDING[cause]}" for cause, names in letters.items()]
    counts = [
        f"{order.letter} was permuted as {count(order.found.heads, 'head')}, and has {order.expected.heads}"
        for _, order in wrong
        if order.found.heads != order.expected.heads
    ]
    repairs = {cause.tensor.name: order.repair for cause, order in wrong}
    cosine = min(order.cosine for _, order in wrong)
    return Fault(
        f"the model will talk nonsense: {'; '.join(parts)}",
        wrong[0][0].tensor.location,
        help="convert again" if is_unclear else "reorder the rows with `tokcheck fix --unsafe -o`, or convert again",
        notes=[*dict.fromkeys(counts), f"in {len(wrong)} of the {checked} tensors read: {listing(repairs, 2)}"],
        evidence={"causes": {cause: list(names) for cause, names in letters.items()}, "cosine": round(cosine, 3)},
        subjects=["qk-order"],
        # Offer no edit unless every matrix is understood: a partly repaired file is still broken.
        edits=[] if is_unclear else [Edit("tensors", repairs, safe=False)],
    )


def _cause(order: WrongOrder) -> str:
    if order.found.heads != order.expected.heads:
        return "wrong head count" if order.expected.times else "permuted"
    return {0: "not permuted", 1: "permuted", 2: "twice", -1: "backwards"}[order.found.times]
