"""Layers, heads, sizes, epsilon, context and sliding window: against the reference, and against the tensors."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.architecture.settings import (
    LABELS,
    Configs,
    Drift,
    architecture_of,
    config_of,
    configs_of,
    evidence_of,
)
from tokcheck.model.display import count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.report import Severity
from tokcheck.runtimes.network.config import ModelConfig
from tokcheck.runtimes.network.layout import Layout, conflicts, fits
from tokcheck.runtimes.runtime import Model

_SIZES = ("layers", "hidden", "feed_forward", "heads", "kv_heads", "head_size")


@rule(Stage.WEIGHTS, reads=["settings"], effect="loads", fix="sometimes", needs=[needs.SAME_ARCHITECTURE])
def shape_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The number of layers or heads, or a size, differs from the reference's.

    Harm: the model does not load, or computes something else. It is a warning if the folder has no weights and another
    hidden size, since it may only be the tokenizer of a related model.
    Example: `head_count_kv` left out, so that llama.cpp assumes as many KV heads as query heads.
    Fix: copy the reference's values (safe), if the candidate's tensors fit them. Otherwise convert again.
    """
    configs = configs_of(comparison)
    if not (found := configs.drifts(*_SIZES)):
        return
    # Leave out sizes that both sides compute from the others: they only repeat the same difference.
    found = [drift for drift in found if "declared" in (drift.expected.origin, drift.found.origin)] or found
    layout = comparison.candidate.layout
    edits = _size_edits(configs, found) if layout and fits(configs.expected, layout) else []
    is_tokenizer = needs.same_width(comparison.sides) and layout is None and not configs.found.is_built_in
    yield Fault(
        f"the model will not load, or will compute something else: {found[0]}",
        found[0].found.location,
        "warning" if is_tokenizer else "error",
        help="copy the reference's values" if edits else "convert again, if the reference is this model's source",
        notes=[str(drift) for drift in found[1:]],
        evidence=evidence_of(found),
        subjects=[drift.name for drift in found],
        edits=edits,
    )


def _size_edits(configs: Configs, found: list[Drift]) -> list[Edit]:
    edits = configs.edits(found)
    for drift in found:
        if drift.name == "head_size" and configs.found.value_size_location:
            edits += configs.candidate.network.setting_edits(configs.found.value_size_location, drift.expected.value)
    return edits


def _fault(configs: Configs, drift: Drift, effect: str, severity: Severity = "error", can_edit: bool = True) -> Fault:
    edits = configs.edits([drift]) if can_edit else []
    advice = "copy the reference's value" if edits else "" if severity == "note" else "set it to the reference's value"
    evidence, location = evidence_of([drift]), drift.found.location
    return Fault(
        f"{effect}: {drift}", location, severity, help=advice, evidence=evidence, subjects=[drift.name], edits=edits
    )


@rule(Stage.WEIGHTS, reads=["settings"], effect="computes", fix="sometimes", needs=[needs.SAME_NETWORK])
def epsilon_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The epsilon of the norms differs from the reference's.

    Harm: every layer computes other values, most of all where activations are small.
    Example: Llama 2's 1e-5 run as Llama 1's 1e-6.
    Fix: copy the reference's value (safe).
    """
    configs = configs_of(comparison)
    yield from (_fault(configs, drift, "every layer will compute other values") for drift in configs.drifts("epsilon"))


@rule(Stage.WEIGHTS, reads=["settings"], effect="computes", fix="sometimes", needs=[needs.SAME_NETWORK], may_drift=True)
def context_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The context length differs from the reference's.

    Harm: servers take it as their limit, and cut prompts short or run past what was trained. The caller can override
    it, so this is a warning.
    Example: 2,048 written for a model that was trained on 4,096.
    Fix: copy the reference's value (safe).
    """
    configs = configs_of(comparison)
    yield from (
        _fault(configs, drift, "servers will use the wrong limit for prompts", "warning")
        for drift in configs.drifts("context")
    )


@rule(Stage.WEIGHTS, reads=["settings"], effect="computes", fix="sometimes", needs=[needs.SAME_NETWORK])
def sliding_window_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The attention window differs from the reference's. 0 stands for none.

    Harm: past the shorter window, tokens attend to other text than in training. Where llama.cpp has no window for the
    architecture, as for Mistral and Phi-3, this is a note.
    Example: a Gemma 3 GGUF without `attention.sliding_window`.
    Fix: copy the reference's value (safe).
    """
    configs = configs_of(comparison)
    is_applied = configs.architecture.slides or not (configs.expected.is_restated or configs.found.is_restated)
    context = configs.expected.context
    for drift in configs.drifts("sliding_window"):
        windows = [side.value for side in (drift.expected, drift.found) if side.value]
        matters = is_applied and not (context and min(windows) >= context.value)
        can_edit = bool(drift.expected.value) and drift.found.location.key.rpartition(".")[2] == "sliding_window"
        effect = "long prompts will give other output" if matters else "long prompts may give other output"
        yield _fault(configs, drift, effect, "error" if matters else "note", can_edit)


def _config_and_layout(model: Model) -> tuple[ModelConfig, Layout] | None:
    config = config_of(model)
    if config.is_built_in:
        return None
    if (layout := model.layout) is None:
        raise UncheckedError("a weights file is missing, or tokcheck does not know how its layers are named")
    architecture_of(model)
    return config, layout


@rule(Stage.WEIGHTS, reads=["tensors"], effect="loads", fix="sometimes", needs=[needs.SETTINGS, needs.TENSOR_LIST])
def layer_count_wrong(model: Model) -> Iterator[Fault]:
    """The declared number of layers is not the number that has tensors.

    Harm: llama.cpp refuses the file. transformers fills an absent layer with random weights; it ignores one too many,
    which is a warning.
    Example: `block_count` 3 over two blocks, after layers were pruned.
    Fix: take the count from the source (safe), or raise it to the layers that are there (unsafe).
    """
    if not (found := _config_and_layout(model)) or (declared := found[0].layers) is None:
        return
    config, held = found[0], found[1].layers
    present = sum(layer < declared.value for layer in held)
    # A count that we derived leaves out multi-token prediction layers, so extra layers are expected there.
    extra = len(held) - present if declared.origin == "declared" else 0
    if present == declared.value and not extra:
        return
    absent = [str(layer) for layer in range(min(declared.value, len(held) + 4)) if layer not in held]
    can_raise = not absent and max(held) + 1 == len(held)
    edits = model.network.setting_edits(declared.location, len(held)) if can_raise else []
    if config.is_restated:
        effect = "the model will not load"
    else:
        effect = "layers will get random weights" if absent else "some layers will be ignored"
    yield Fault(
        f"{effect}: the model declares {count(declared.value, 'layer')}, and has tensors for {len(held):,}",
        declared.location,
        "error" if absent or config.is_restated else "warning",
        help="correct the count, or convert again if layers were lost",
        notes=[f"layer {absent[0]} is the first without tensors"] if absent else [],
        evidence={"declared": declared.value, "found": len(held)},
        subjects=["layers"],
        edits=[Edit("key", edit.value, edit.key, safe=False) for edit in edits],
    )


@rule(Stage.WEIGHTS, reads=["tensors"], effect="loads", needs=[needs.SETTINGS, needs.TENSOR_LIST])
def tensor_shape_wrong(model: Model) -> Iterator[Fault]:
    """A matrix of the first layer does not have the rows that the declared heads and sizes call for.

    Harm: the model does not load.
    Example: Mistral Nemo's heads of 128 in a GGUF without `attention.key_length`, which implies 160.
    Fix: take the sizes from the source (safe).
    """
    if not (found := _config_and_layout(model)) or not (wrong := list(conflicts(*found))):
        return
    config, first = found[0], wrong[0]
    causes = listing(f"{LABELS[name]} {getattr(config, name).value:,}" for name in first.settings)
    yield Fault(
        f"the model will not load: {quote(first.matrix.name)} has {first.matrix.rows:,} rows, "
        f"and the settings call for {first.expected:,} ({causes})",
        getattr(config, first.settings[0]).location,
        help="`tokcheck compare SOURCE FILE` names the wrong value",
        evidence={"tensors": [conflict.matrix.name for conflict in wrong]},
        subjects=sorted({name for conflict in wrong for name in conflict.settings}),
    )
