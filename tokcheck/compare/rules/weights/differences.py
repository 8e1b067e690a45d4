"""The law that every tensor has its values: what is said of those that do not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.weights.causes import Diagnosis, TensorCause, diagnosis_of, with_swaps_repaired
from tokcheck.compare.rules.weights.inventory import sample
from tokcheck.compare.rules.weights.norms import is_norm
from tokcheck.compare.rules.weights.requantized import was_quantized_twice
from tokcheck.compare.rules.weights.row_orders import letter_of
from tokcheck.knowledge.tensor_names import parsed
from tokcheck.model.display import count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.runtimes.network.names import embedding_of, layer_of

_MOST_LISTED = 256


@rule(
    Stage.WEIGHTS,
    reads=["tensors"],
    effect="computes",
    fix="sometimes",
    uses=["tokens"],
    needs=[needs.weights],
    judges_projectors=True,
)
def tensor_differs(comparison: Comparison) -> Iterator[Fault]:
    """A tensor does not hold the reference's values, by more than its quantization explains.

    Harm: its layer and all after it compute something else. The finding names the cause where the values show it:
    swapped with another tensor, transposed, zeros, the wrong type, a wrong factor, or experts out of order.
    Example: gate and up swapped in every layer, or the last fifth of the file zeros after an interrupted download.
    Fix: move the bytes back, where that mends it (unsafe, and only to a new file). Otherwise convert again.
    """
    diagnosis = diagnosis_of(comparison)
    if not diagnosis.tally.compared:
        raise UncheckedError(f"no tensor could be compared: {diagnosis.tally.reason or 'there are none'}")
    yield from faults_for(comparison, _damaged(comparison, diagnosis))


def _damaged(comparison: Comparison, diagnosis: Diagnosis) -> list[TensorCause]:
    """Leaves out what has a rule of its own, and what another checkpoint accounts for."""
    causes = diagnosis.of_kind("zeros", "type", "swapped", "not rearranged", "transposed", "experts")
    causes += [it for it in diagnosis.of_kind("offset") if not is_norm(it.tensor.name)]
    if comparison.is_ancestor or diagnosis.is_other_checkpoint:
        return causes
    computation = comparison.run.computation
    departing = computation.layer if computation and computation.departs else None
    near = [it for it in diagnosis.of_kind("near") if departing is not None and layer_of(it.tensor.name) == departing]
    return [*causes, *diagnosis.of_kind("scaled", "unrelated"), *near]


def faults_for(comparison: Comparison, causes: Sequence[TensorCause]) -> Iterator[Fault]:
    """One fault for each cause, in however many layers it is."""
    groups: dict[object, list[TensorCause]] = {}
    for cause in sorted(causes, key=lambda it: layer_of(it.tensor.name) or 0):
        roles = {parsed(name).pattern for name in (cause.tensor.name, str(cause.detail))}
        pair = frozenset(roles) if cause.kind == "swapped" and len(roles) > 1 else None
        groups.setdefault(("unrelated" if cause.kind == "near" else cause.kind, pair), []).append(cause)
    for group in groups.values():
        yield _fault(comparison, with_swaps_repaired(group) if group[0].kind == "swapped" else group)


def _fault(comparison: Comparison, causes: list[TensorCause]) -> Fault:
    first = next((it for it in causes if len(it.tensor.shape) > 1), causes[0])
    names = [cause.tensor.name for cause in causes]
    repairs = {cause.tensor.name: cause.repair for cause in causes if cause.repair}
    can_repair = len(repairs) == len(causes)
    advice = "move the values back with `tokcheck fix --unsafe -o`, or convert again" if can_repair else None
    if first.kind in ("unrelated", "near"):
        advice = "download or convert the model again; if it is a fine-tune of the reference, pass --base"
    others = [name for name in names if name != first.tensor.name]
    embedding = embedding_of(comparison.candidate)
    return Fault(
        f"the model computes something else: {quote(first.tensor.name, 80)} {_described(first, causes)}",
        first.tensor.location,
        help=advice or "download or convert the model again",
        notes=[f"so it is with {count(others, 'more tensor')}: {sample(others)}"] if others else [],
        evidence={"cause": first.kind, "count": len(names), "tensors": names[:_MOST_LISTED]},
        subjects=["tensor values", *(["zeros"] if first.kind == "zeros" else [])],
        follows=["embedding"] if embedding and embedding.name in names and first.kind in ("unrelated", "near") else [],
        edits=[Edit("tensors", repairs, safe=False)] if can_repair else [],
    )


def _described(cause: TensorCause, alike: list[TensorCause]) -> str:
    detail = cause.detail
    if cause.kind == "swapped":
        is_mutual = any((it.tensor.name, it.detail) == (detail, cause.tensor.name) for it in alike)
        return f"{'is swapped with' if is_mutual else 'holds the values of'} {quote(str(detail), 80)}"
    if cause.kind == "experts" and isinstance(detail, list):
        place = next(place for place, expert in enumerate(detail) if place != expert)
        how = ", as if they were sorted as text" if detail == sorted(detail, key=str) else ""
        return f"has its experts out of order{how}: expert {detail[place]} is in the place of expert {place}"
    return {
        "zeros": "is all zeros where it was read" if detail == 1 else "is partly zeros",
        "type": f"holds {detail} bytes, and is labelled {cause.tensor.type_name}",
        "offset": f"is off by {detail} in every value",
        "scaled": f"is {detail:.3g} times the reference's" if isinstance(detail, float) else "",
        "not rearranged": "is still in the checkpoint's order, and this format needs it rearranged",
        "row order": "has its rows in another order",
        "transposed": "is transposed",
    }.get(cause.kind, f"differs from the reference's by {cause.compared.error:.0%}, which quantizing does not explain")


@rule(
    Stage.WEIGHTS, reads=["tensors"], effect="computes", uses=["tokens"], needs=[needs.weights], judges_projectors=True
)
def weights_differ(comparison: Comparison) -> Iterator[Fault]:
    """The candidate's weights differ from the reference's, as those of another checkpoint or of a coarser quant would.

    Harm: it is not the model that you meant to convert. With `--base`, a fine-tune is a note. Quantizing hides a
    light fine-tune, so the lack of this finding does not prove that the weights are the same.
    Example: the base model's weights in place of the tuned ones, a LoRA that was never merged, or a Q8_0 that was
    made from a Q4_K_M.
    Fix: convert the right checkpoint, or pass `--base` if the candidate is a fine-tune of the reference.
    """
    diagnosis = diagnosis_of(comparison)
    damaged = {id(cause) for cause in _damaged(comparison, diagnosis)}
    causes = [it for it in diagnosis.of_kind("near", "unrelated", "scaled") if id(it) not in damaged]
    if not causes:
        return
    names, embedding = [cause.tensor.name for cause in causes], embedding_of(comparison.candidate)
    parts = sorted({_part(name, embedding.name if embedding else None) for name in names})
    errors = sorted(cause.compared.error for cause in causes)
    if is_requantized := was_quantized_twice(comparison):
        message = "the weights are coarser than their type: they were made from a quant with fewer bits"
        advice = "quantize again from the source, not from another quant"
    else:
        message = f"the weights differ from the reference's ({listing(parts)}): a fine-tune, or another checkpoint"
        advice = "" if comparison.is_ancestor else "convert the right checkpoint; for a fine-tune, pass --base"
    yield Fault(
        message,
        "tensors",
        "note" if comparison.is_ancestor and not is_requantized else "warning",
        help=advice,
        notes=[
            f"in {len(names):,} of the {diagnosis.tally.compared:,} tensors compared, "
            f"usually by {errors[len(errors) // 2]:.1%}: {sample(names)}"
        ],
        evidence={"parts": parts, "count": len(names), "tensors": names[:_MOST_LISTED]},
        subjects=["weights"],
        follows=["embedding"] if len(names) <= 2 and "embedding" in parts else [],
    )


def _part(name: str, embedding: str | None) -> str:
    if name == embedding:
        return "embedding"
    return "norms" if is_norm(name) else "attention" if letter_of(name) or "att" in name else "other tensors"
