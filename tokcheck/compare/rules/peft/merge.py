"""Whether a merged model is its base plus its adapter."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.needs import CANDIDATE, REFERENCE, Sides, Unmet, weights
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.peft.view import loaded
from tokcheck.compare.rules.weights.causes import diagnosis_of
from tokcheck.compare.rules.weights.differences import faults_for
from tokcheck.compare.rules.weights.inventory import sample
from tokcheck.compare.rules.weights.match import Compared, Match
from tokcheck.compare.rules.weights.pairing import OUTPUT_SOURCE
from tokcheck.compare.rules.weights.samples import length_of, sample_of, spread_rows
from tokcheck.knowledge.tensor_names import parsed
from tokcheck.model.display import count, listing, quote
from tokcheck.model.parts import Gap
from tokcheck.runtimes.network.checkpoint import Checkpoint
from tokcheck.runtimes.network.decoding import FLOAT_SIZES, from_floats, to_floats
from tokcheck.runtimes.network.names import embedding_of, output_names
from tokcheck.runtimes.network.placement import as_copy
from tokcheck.runtimes.runtime import Model

# The share of the change must be this many standard errors from the whole, and this far, to count as wrong.
_SURE, _SLACK = 5, 0.1
_MOST_SHRINKING = 0.3
_MERGE_AGAIN = "merge again with PEFT's own `merge_and_unload()`, from a base in 16 bits"


class Share(NamedTuple):
    """How much of the adapter's change a tensor holds."""

    name: str
    value: float
    error: float

    @property
    def is_wrong(self) -> bool:
        return abs(self.value - 1) > _SLACK + _SURE * self.error

    @property
    def is_lost(self) -> bool:
        return self.is_wrong and abs(self.value) < _SLACK + _SURE * self.error


def _adapter_and_model(sides: Sides) -> Unmet | None:
    if not sides[REFERENCE].artifact.adapter or sides[CANDIDATE].artifact.adapter:
        return Unmet("the models are not an adapter and a whole model", Gap.OTHER_KIND)
    return weights({CANDIDATE: sides[CANDIDATE]})


@rule(Stage.WEIGHTS, reads=[], effect="computes", fix="sometimes", needs=[_adapter_and_model])
def merge_differs(comparison: Comparison) -> Iterator[Fault]:
    """Compared with its adapter, a merged model is not the base plus the adapter's change.

    Harm: a part of the fine-tune is lost, or is too weak or too strong. If only tensors that the adapter leaves alone
    differ, it was merged into another base, or into a quantized one, which is a warning.
    Example: a merge that leaves every expert as the base has it, although the adapter trains them.
    Fix: merge again. Tensors that are only misplaced are moved back (unsafe, and only to a new file).
    """
    if not loaded(comparison.reference).base.tensors:
        raise UncheckedError("the adapter's base has no safetensors weights")
    diagnosis = diagnosis_of(comparison)
    match, base = diagnosis.match, Checkpoint(diagnosis.match.pairing.reference.placed)
    decided = (it for it in match.compared if it.tensor.name not in diagnosis.undecided)
    shares = [share for it in decided if (share := _share(match, base, it))]
    settled = {it.name for it in shares if it.is_wrong}
    damage = [
        it
        for it in diagnosis.causes
        if it.kind not in ("near", "unrelated", "scaled") and it.tensor.name not in settled
    ]
    yield from faults_for(comparison, damage)
    if lost := [it for it in shares if it.is_lost]:
        yield _fault(lost, shares, "equal the base's, and so lack the adapter's change", "lost")
    if wrong := [it for it in shares if it.is_wrong and not it.is_lost]:
        yield _fault(wrong, shares, f"hold {wrong[0].value:.2g} times the adapter's change", "strength")
    settled |= {cause.tensor.name for cause in damage}
    if others := [it.tensor.name for it in diagnosis.causes if it.tensor.name not in settled]:
        yield Fault(
            f"the merge is not the adapter's base plus its change: {count(others, 'tensor')} differ from that, "
            f"such as {sample(others[:1])}",
            "tensors",
            "warning",
            help="merge into the base that the adapter was trained on, in 16 bits",
            evidence={"count": len(others), "tensors": others[:256]},
            subjects=["merge base"],
        )
    yield from _lost_output(comparison.candidate, match)
    if not shares:
        raise UncheckedError(
            f"no tensor that the adapter changes was compared: {diagnosis.tally.reason or 'there is none'}"
        )
    if hidden := [it for it in shares if _SURE * it.error > 1 - _SLACK]:
        raise UncheckedError(
            f"in {count(hidden, 'tensor')} the adapter's change is too small to see under the rounding"
        )


def _lost_output(merged: Model, match: Match) -> Iterator[Fault]:
    """A merge that is saved as tied keeps only the embedding."""
    embedding = embedding_of(merged)
    if embedding is None or output_names(merged) or OUTPUT_SOURCE not in match.checkpoint:
        return
    as_output = as_copy(embedding, OUTPUT_SOURCE)
    rows = [
        *spread_rows(embedding, 16, embedding.row_count),
        *(i for i in merged.whole_ids[-8:] if i < embedding.row_count),
    ]
    if (found := sample_of(match.checkpoint, as_output, sorted(set(rows)))) and not found.agrees:
        yield Fault(
            "the merge is not the fine-tune: it has no output matrix, and the fine-tune's differs from its embedding",
            embedding.location,
            help="set `tie_word_embeddings` to false, and save the whole model again after the merge",
            subjects=["tied"],
        )


def _share(match: Match, base: Checkpoint, compared: Compared) -> Share | None:
    """None if the adapter changes nothing that was read. Rounding averages out, so even a small change shows."""
    import numpy as np

    tensor = compared.tensor
    if [it.tensor for it in match.checkpoint.holding(compared.placed)] == [
        it.tensor for it in base.holding(compared.placed)
    ]:
        return None
    merged = match.sample(compared)
    before, is_known = base.values_for(compared.placed, merged.starts.ravel(), merged.run_length)
    before, after = (
        compared.placed.stored(before)[is_known].ravel(),
        merged.expected.reshape(len(is_known), -1)[is_known].ravel(),
    )
    found = merged.found.reshape(len(is_known), -1)[is_known].ravel()
    if tensor.type_name in FLOAT_SIZES:
        # A change that is finer than the type can hold is rightly rounded away.
        before, after = (
            from_floats(tensor.type_name, np.frombuffer(to_floats(tensor.type_name, it), "u1"))
            for it in (before, after)
        )
    if not length_of(after - before) or found.size < 8:
        return None
    # Quantizing shrinks all values a little, so the base's own share is left free.
    parts = np.nan_to_num(np.stack([after - before, before], 1)).astype("f8")
    shares = np.linalg.lstsq(parts, found, rcond=None)[0]
    if length_of(before) > length_of(after - before) and abs(shares[1] - 1) > _MOST_SHRINKING:
        return None  # it does not hold the base either
    noise = length_of(found - parts @ shares) / found.size**0.5
    return Share(tensor.name, float(shares[0]), noise / length_of(after - before))


def _fault(wrong: list[Share], changed: list[Share], state: str, subject: str) -> Fault:
    names = [it.name for it in wrong]
    roles = dict.fromkeys(parsed(name).pattern.rpartition("#.")[2].removesuffix(".weight") for name in names)
    return Fault(
        f"the merge is not the fine-tune: {count(names, 'tensor')} {state}: {listing(map(quote, roles))}",
        "tensors",
        help=_MERGE_AGAIN,
        notes=[f"{len(names):,} of the {len(changed):,} tensors that the adapter changes, such as {sample(names[:1])}"],
        evidence={"count": len(names), "tensors": names[:256], "share": round(wrong[0].value, 3)},
        subjects=[f"merge {subject}"],
    )
