"""Weights that are no numbers, or other numbers than the reference's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.head_layouts import projections
from tokcheck.compare.norm_offsets import norms
from tokcheck.compare.rule import Fault, Stage, UncheckedError, pair_rule, solo_rule
from tokcheck.compare.rules.weights.embedding_match import sampled_runs
from tokcheck.compare.weight_depth import depth
from tokcheck.compare.weight_scan import read_a_sample, read_everything, weights_among
from tokcheck.model.display import count, listing, quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.runtimes.runtime import Loaded
from tokcheck.runtimes.weights.tensors import tensors_of


@pair_rule(Stage.WEIGHTS, [needs.weights])
def weights_differ(comparison: Comparison) -> Iterator[Fault]:
    """The candidate holds other weights than the reference. A note.

    Harm: none if it is a fine-tune. Otherwise it was made from another checkpoint. The lack of this note does not prove
    that the weights are the same: quantizing hides a light fine-tune.
    Example: an instruct model compared with its base.
    Fix: none. Name the candidate's own source to have its layout checked in full.
    """
    parts = []
    # The rule about each part says why it could not be read.
    with suppress(UncheckedError, UnsupportedError):
        parts += ["attention"] * any(item.has_other_values for item in projections(comparison))
    with suppress(UncheckedError, UnsupportedError):
        parts += ["norms"] * any(norm.found is None for norm in norms(comparison))
    with suppress(UncheckedError, UnsupportedError):
        runs = sampled_runs(comparison)
        parts += ["embedding"] * (sum(run.shift is None for run in runs) > len(runs) / 2)
    if parts:
        message = f"the weights differ from the reference's ({listing(parts)}): a fine-tune, or another checkpoint"
        yield Fault(message, "tensors", "note", evidence={"parts": parts}, subjects=["weights"])


@solo_rule(Stage.WEIGHTS, on_reference=True)
def weights_not_finite(model: Loaded) -> Iterator[Fault]:
    """A tensor holds NaN or Inf. Only a sample is read, unless `--scan-weights` is given.

    Harm: one such value spreads to every output, and the model writes one token for ever, or crashes.
    Example: a bfloat16 value too large for float16, or a block scale spoilt in quantizing.
    Fix: convert again, as bfloat16 or float32 if float16 overflowed.
    """
    tensors = weights_among(tensors_of(model))
    if not tensors:
        if depth().every_value:
            raise UncheckedError("there are no weights to scan")
        return
    obstacles = read_everything(model, tensors) if depth().every_value else read_a_sample(model, tensors)
    if spoilt := [tensor for tensor in tensors if tensor.non_finite_rows]:
        first = spoilt[0]
        yield Fault(
            f"NaN or Inf in {count(spoilt, 'tensor')}: {listing((quote(tensor.name) for tensor in spoilt), 3)}",
            first.location,
            help="convert again" + ("" if depth().every_value else "; `--scan-weights` reads every tensor"),
            notes=[f"first in row {min(first.non_finite_rows):,}"] if first.row_count > 1 else [],
            evidence={"count": len(spoilt), "tensors": [tensor.name for tensor in spoilt[:16]]},
            subjects=["not-finite"],
        )
    if obstacles:
        raise UncheckedError(f"{count(obstacles, 'tensor')} could not be read: {obstacles[0]}")
