"""The law that every tensor has its place: what the reference has and the candidate has lost."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.architecture.field_faults import are_other_models
from tokcheck.compare.rules.weights.inventory import has_layers, sample
from tokcheck.compare.rules.weights.match import Match, match_of
from tokcheck.compare.rules.weights.pairing import layout_kind
from tokcheck.knowledge.tensor_names import LAYER, parsed
from tokcheck.model.display import count
from tokcheck.model.report import Severity
from tokcheck.runtimes.network.checkpoint import Checkpoint
from tokcheck.runtimes.network.names import embedding_of, layer_of, output_of
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.runtime import Model

VISION, AUDIO, DRAFTING, HEAD = "vision tower", "audio tower", "MTP block", "head"
_PARTS = {
    VISION: re.compile(
        r"vis(ion|ual)|multi_modal|projector|connector|^(vit|vpm|mlp1|resampler|merger)\.|image_newline"
    ),
    AUDIO: re.compile(r"audio|speech|talker|code2wav|token2wav"),
    DRAFTING: re.compile(r"(^|\.)(mtp|nextn)[._]"),
    HEAD: re.compile(r"^(score|classifier|pre_classifier|qa_outputs|v_head|cls\.output)\."),
}
# transformers builds these for pretraining, and drops them whenever it loads the model for another task.
_OPTIONAL = re.compile(r"^(pooler|cls|lm_head|vocab_\w+)\.")


def left_behind(match: Match) -> list[StoredTensor]:
    """The reference's tensors of which the candidate holds no value."""
    held = Checkpoint(match.pairing.candidate.placed)
    return [placed.tensor for placed in match.pairing.reference.placed if not held.holding(placed)]


def part_of(tensor: StoredTensor, reference: Model) -> str | None:
    name, layers = parsed(tensor.name), reference.config and reference.config.layers
    if part := next((part for part, pattern in _PARTS.items() if pattern.search(name.pattern)), None):
        return part
    # DeepSeek and GLM keep their block for multi-token prediction after the last layer.
    is_past_the_last = (
        layers and name.pattern.startswith((f"layers.{LAYER}", "blk.")) and (name.layer or 0) >= layers.value
    )
    return DRAFTING if is_past_the_last else None


@rule(
    Stage.WEIGHTS,
    reads=["tensors"],
    effect="computes",
    uses=["tokens"],
    needs=[needs.weights, has_layers],
    may_drift=True,
)
def tensor_lost(comparison: Comparison) -> Iterator[Fault]:
    """The candidate lacks tensors that the reference has: single ones, or a whole tower, head or MTP block.

    Harm: without its biases or norms the model computes something else, and without a tower it takes no pictures or
    sound. A GGUF keeps its tower in a projector, and mlx-lm reads only text, so there a lost tower is a note.
    Example: a Qwen 2 converted without its attention biases; a Qwen 3.5 that was loaded and saved as a text model.
    Fix: save or convert the model again, with the class that has these tensors.
    """
    reference, candidate, match = comparison.reference, comparison.candidate, match_of(comparison)
    by_part: dict[str | None, list[StoredTensor]] = {}
    for tensor in left_behind(match):
        by_part.setdefault(part_of(tensor, reference), []).append(tensor)
    kept = {part_of(tensor, candidate) for tensor in candidate.tensors.values()}
    for part, tensors in by_part.items():
        if part and part not in kept:
            yield _lost_part(candidate, part, tensors)
    if are_other_models(comparison) or match.doubt:
        raise UncheckedError("the two networks are too unlike to say which tensors are lost")
    if names := [it.name for it in _surely_lost(comparison, match, by_part.get(None, []))]:
        yield Fault(
            f"the model computes something else: it lacks {count(names, 'tensor')} of the reference: {sample(names)}",
            "tensors",
            help="save or convert the model again, with a class and a converter that keep them",
            evidence={"count": len(names), "tensors": names[:256]},
            subjects=["tensor names", "layers"],
        )


def _surely_lost(comparison: Comparison, match: Match, tensors: Sequence[StoredTensor]) -> Iterator[StoredTensor]:
    """A tensor may live on under a name that tokcheck does not know, or be one that this format has no use for."""
    pairing, reference = match.pairing, comparison.reference
    unmatched = [
        *pairing.candidate.unplaced,
        *(it.tensor for it in pairing.candidate.placed if it.tensor.name in match.not_compared),
    ]
    unsure_layers = {layer_of(it.name) for it in unmatched if not it.is_remote or it in pairing.candidate.unplaced}
    tables = (embedding_of(reference), output_of(reference))
    carried = _carried(match)
    for placed in (it for it in pairing.reference.placed if it.tensor in tensors and it.tensor not in tables):
        patterns = {parsed(source).pattern for source in placed.sources}
        is_needed = patterns <= carried if carried is not None else not any(map(_OPTIONAL.match, patterns))
        if is_needed and not placed.is_guess and layer_of(placed.tensor.name) not in unsure_layers:
            yield placed.tensor


def _carried(match: Match) -> set[str] | None:
    """The sources that the candidate's format is known to need. None if it needs them all."""
    recipes, target = match.pairing.recipes, match.pairing.target
    if target == "mlx" and recipes and recipes.knows(target):
        return {parsed(source).pattern for it in match.pairing.candidate.placed for source in it.sources}
    if target not in ("gguf", "mlx"):
        return None
    if not recipes or target == "mlx" or any(it.is_guess and it.is_rearranged for it in match.pairing.candidate.placed):
        return set()
    return {source for _, way in recipes.every("gguf") for source in way.sources}.difference(recipes.sometimes_dropped)


def _lost_part(candidate: Model, part: str, tensors: Sequence[StoredTensor]) -> Fault:
    kind, advice = layout_kind(candidate), "load and save the model with the source's own class"
    severity: Severity = "error"
    effect = {VISION: "take no pictures", AUDIO: "take no sound", HEAD: "give no trained scores"}.get(part)
    if part == DRAFTING:
        effect, advice = "not draft for itself", "copy those tensors from the source, or convert with `--no-mtp`"
        origin = candidate.network.origin()
        is_counted = origin and any(re.search("mtp|nextn", key) for key in origin.sizes)
        severity = "warning" if kind == "loaded" and is_counted else "note"
    elif part != HEAD and kind != "loaded":
        severity, effect = "note", f"{effect} by itself"
        advice = "convert the source with `--mmproj` too, and serve both files" if kind == "gguf" else ""
    return Fault(
        f"the model will {effect}: it lacks the reference's {part}, which is {count(tensors, 'tensor')} "
        f"such as {sample(it.name for it in tensors[:1])}",
        "tensors",
        severity,
        help=advice,
        evidence={"part": part, "count": len(tensors)},
        subjects=[part],
    )
