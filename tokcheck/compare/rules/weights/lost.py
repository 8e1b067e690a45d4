"""The law that every tensor has its place: what the reference has and the candidate has lost."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.architecture.field_faults import are_other_models
from tokcheck.compare.rules.weights.inventory import has_layers, sample
from tokcheck.compare.rules.weights.match import ON_THE_HUB, Match, match_of
from tokcheck.compare.rules.weights.pairing import layout_kind
from tokcheck.knowledge.tensor_names import LAYER, parsed
from tokcheck.model.display import count
from tokcheck.model.report import Severity
from tokcheck.runtimes.network.checkpoint import Checkpoint
from tokcheck.runtimes.network.names import embedding_of, layer_of
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.runtime import Model

VISION, AUDIO, DRAFTING, HEAD = "vision tower", "audio tower", "MTP block", "head"
_PARTS = {
    VISION: re.compile(
        r"vis(ion|ual)|multi_modal|projector|connector|^(vit|vpm|mlp1|resampler|merger)\.|image_newline"
    ),
    AUDIO: re.compile(r"audio|speech|talker|code2wav|token2wav"),
    DRAFTING: re.compile(r"(^|\.)(mtp|nextn)[._]"),
    HEAD: re.compile(r"^(score|classifier|pre_classifier|qa_outputs|v_head|cls\.output)\.|^cls\.weight"),
}
# Some checkpoints hold these, and transformers drops them as it loads.
_LEFT_OVER = re.compile(r"EncDecAttention\.relative_attention_bias|_scale$")
_KEYS_OR_VALUES = re.compile(r"[._][kv][._](proj|norm|weight)")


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
    if names := [it.name for it in _surely_lost(comparison, match, set(by_part.get(None, ())))]:
        yield Fault(
            f"the model computes something else: it lacks {count(names, 'tensor')} of the reference: {sample(names)}",
            "tensors",
            help="save or convert the model again, with a class and a converter that keep them",
            evidence={"count": len(names), "tensors": names[:256]},
            subjects=["tensor names", "layers"],
        )


def _surely_lost(comparison: Comparison, match: Match, tensors: Collection[StoredTensor]) -> Iterator[StoredTensor]:
    """A tensor may live on under a name that tokcheck does not know, or be one that this format has no use for."""
    reference, candidate = comparison.reference, match.pairing.candidate
    unmatched = {name for name, reason in match.not_compared.items() if reason != ON_THE_HUB}
    unsure_layers = set(map(layer_of, unmatched | {it.name for it in candidate.unplaced}))
    # The tables of tokens have rules of their own, and a tied one may be saved under several names.
    embedding, needed, sharing = embedding_of(reference), _needed_patterns(match), _layers_without_own_keys(reference)
    for placed in (it for it in match.pairing.reference.placed if it.tensor in tensors and not it.is_guess):
        tensor, layer = placed.tensor, layer_of(placed.tensor.name)
        patterns = {parsed(source).pattern for source in placed.sources}
        is_needed = layer is not None if needed is None else patterns <= needed
        is_table = embedding is not None and layer is None and tensor.shape == embedding.shape
        is_unused = (layer in sharing and _KEYS_OR_VALUES.search(tensor.name)) or _LEFT_OVER.search(tensor.name)
        if is_needed and not (is_table or is_unused or layer in unsure_layers):
            yield tensor


def _layers_without_own_keys(model: Model) -> range:
    """Gemma's last layers reuse earlier keys and values. Its checkpoints have matrices for them all the same."""
    origin = model.network.origin()
    layers, shared = (
        origin.sizes.get(key, 0) if origin else 0 for key in ("num_hidden_layers", "num_kv_shared_layers")
    )
    return range(layers - shared, layers)


def _needed_patterns(match: Match) -> set[str] | None:
    """The sources that the candidate is known to need. None if that is every tensor of a layer."""
    recipes, target, placed = match.pairing.recipes, match.pairing.target, match.pairing.candidate.placed
    if target == "mlx":  # only what its other layers have, since mlx-lm drops what it does not use
        return {parsed(source).pattern for it in placed for source in it.sources}
    if target != "gguf":
        return None
    if recipes is None or any(it.is_guess and it.is_rearranged for it in placed):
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
