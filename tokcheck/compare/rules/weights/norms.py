"""The 1 that some formats add to a norm's weights, and others leave to the loader."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.norm_offsets import Norm, norms
from tokcheck.compare.rule import Fault, Stage, UncheckedError, pair_rule
from tokcheck.compare.weight_pair import weight_pair
from tokcheck.model.display import listing
from tokcheck.model.edit import Edit

_IN_MEMORY = "files cannot reveal what a loader adds in memory"


@pair_rule(Stage.WEIGHTS, [needs.weights])
def norm_offset(comparison: Comparison) -> Iterator[Fault]:
    """The norm weights have had 1 added too often, or not often enough.

    Harm: every layer scales its input wrongly, and the model writes noise. Files cannot reveal what a loader adds in
    memory, so a file that passes can still be run wrongly.
    Example: an MLX folder that was converted twice, or a Gemma GGUF without the +1 that llama.cpp expects.
    Fix: add the difference (unsafe, and only to a new file).
    """
    measured = norms(comparison)
    pair = weight_pair(comparison)
    wrong = [norm for norm in measured if norm.found not in (None, norm.expected)]
    is_unclear = any(norm.found is None for norm in measured)
    if wrong:
        yield _fault(wrong, len(measured), is_unclear, pair.candidate.config.flavour)
    elif is_unclear:
        raise UncheckedError("the norms hold other weights than the reference's, so no offset can be told")
    elif not measured and any("norm" in name for name in pair.reference.tensors):
        raise UncheckedError("the candidate has none of the reference's norms under a name that we know")
    elif pair.convention.mlx_norm and pair.candidate.config.flavour == "mlx":
        message = f"the norms are stored with the +1 that mlx-lm expects; {_IN_MEMORY}"
        yield Fault(message, measured[0].tensor.location if measured else "", "note", subjects=["norms"])


def _fault(wrong: list[Norm], checked: int, is_unclear: bool, flavour: str) -> Fault:
    first = wrong[0]
    excess = (first.found or 0) - first.expected
    changes = {norm.tensor.name: norm.restoring(flavour) for norm in wrong}
    return Fault(
        f"the norm weights are {abs(excess)} too {'high' if excess > 0 else 'low'}: "
        f"the reference's {first.found:+}, where this format needs {first.expected:+}",
        first.tensor.location,
        help="convert again" if is_unclear else "mend them with `tokcheck fix --unsafe -o`, or convert again",
        notes=[f"in every element of {len(wrong)} of the {checked} norms read: {listing(changes, 2)}", _IN_MEMORY],
        evidence={"offset": first.found, "expected": first.expected},
        subjects=["norms"],
        edits=[] if is_unclear else [Edit("tensors", changes, safe=False)],
    )
