"""Rotary position settings against the reference's."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Named, Stage, UncheckedError, rule
from tokcheck.compare.rules.architecture.settings import (
    Configs,
    Drift,
    configs_of,
    drifts,
    evidence_of,
    show,
)
from tokcheck.compare.rules.transformers.rope_edits import copied_rope, theta_edits
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Location, Setting
from tokcheck.model.tensor_edit import SetValues
from tokcheck.runtimes.network.config import NO_SCALING, ModelConfig, Rope
from tokcheck.runtimes.network.rope_factors import KIND_OF_TENSOR, Factors, effective_rope, factors_of
from tokcheck.runtimes.runtime import Model

# For each type of scaling, the settings that both a config.json and a GGUF state. Only configs state `_IN_CONFIGS`.
_SHARED = {
    NO_SCALING: (),
    "linear": ("factor",),
    "yarn": ("factor", "original_context"),
    "llama3": (),
    "longrope": ("original_context", "attention_factor"),
}
_IN_CONFIGS = ("factor", "attention_factor", "beta_fast", "beta_slow", "low_frequency", "high_frequency")
_WORSE = "output will get worse, most of all on long prompts"
_FACTOR_TOLERANCE = 1e-4  # the converter computes in float32


@rule(
    Stage.WEIGHTS,
    reads=["settings"],
    effect="computes",
    fix="sometimes",
    needs=[needs.SAME_NETWORK],
    may_drift=True,
    explains_run="as a warning too",
)
def rope_theta_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The base of the rotary frequencies, or the part of each head that they rotate, differs from the reference's.

    Harm: positions are encoded differently from training. Short answers look fine, and long ones fall apart.
    Example: SmolLM2 run at the default 10,000 instead of its 100,000: perplexity rises from 12.7 to 14.2.
    Fix: copy the reference's value (safe).
    """
    configs = configs_of(comparison)
    names = ["theta", "sliding_theta", *([] if configs.drifts("head_size") else ["dimensions"])]
    for drift in drifts(configs.expected.rope, configs.found.rope, names):
        edits = theta_edits(comparison.repaired, configs, drift)
        yield Fault(
            f"{_WORSE}: {drift}",
            drift.found.location,
            help="copy the reference's value" if edits else "set it to the reference's value, or convert again",
            evidence=evidence_of([drift]),
            subjects=[Named("rope", drift.name)],
            edits=edits,
        )
    if configs.expected.rope.theta and not configs.found.rope.theta:
        raise UncheckedError("the candidate states no rope theta")


@rule(
    Stage.WEIGHTS,
    reads=["settings"],
    effect="computes",
    fix="sometimes",
    needs=[needs.SAME_NETWORK],
    may_drift=True,
    explains_run="as a warning too",
)
def rope_scaling_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The type of rope scaling, or one of its numbers, differs from the reference's. `su` equals `longrope`.

    Harm: a model that was stretched to a long context talks nonsense. llama.cpp has no `dynamic` scaling, which acts
    only past the trained context: that is a warning.
    Example: a 16k fine-tune whose linear factor of 4 the converter did not read.
    Fix: copy the reference's settings (safe; unsafe in an EXL folder, which was calibrated with its own).
    """
    configs = configs_of(comparison)
    expected, found = _ropes(comparison, configs)
    if expected.scaling is None or found.scaling is None:
        if {expected.kind, found.kind} - {None, NO_SCALING}:
            raise UncheckedError("one side has rope scaling, and the other's config.json does not mention it")
        return
    if configs.found.has_factor_tensors and expected.kind not in _SHARED:
        yield _unsupported(configs, expected.scaling, found.scaling)
    elif changed := _scaling_drifts(configs, expected, found):
        edits = configs.edits(changed) if configs.found.is_restated else copied_rope(comparison, configs)
        yield Fault(
            f"{_WORSE}: {changed[0]}",
            changed[0].found.location,
            help="copy the reference's settings",
            notes=[str(drift) for drift in changed[1:]],
            evidence=evidence_of(changed),
            subjects=["rope scaling"],
            edits=edits,
        )


def _ropes(comparison: Comparison, configs: Configs) -> tuple[Rope, Rope]:
    """Both sides' rope settings, made comparable: a GGUF states some types of scaling only through its tensors."""
    expected, found = effective_rope(configs.expected), effective_rope(configs.found)
    if configs.expected.has_factor_tensors:
        expected = _typed_by_tensors(comparison.reference, expected)
    if configs.found.has_factor_tensors and expected.scaling and found.scaling:
        needs_no_key = expected.kind == "llama3" or (
            expected.kind == "longrope" and configs.architecture.omits_longrope_type
        )
        if needs_no_key and found.kind in (NO_SCALING, expected.kind):
            found = replace(found, scaling=expected.scaling)
        elif needs_no_key:
            expected = replace(expected, scaling=replace(expected.scaling, value=NO_SCALING))
    return expected, found


def _typed_by_tensors(model: Model, rope: Rope) -> Rope:
    implied = [Setting(kind, Location(name)) for name, kind in KIND_OF_TENSOR.items() if name in model.tensors]
    return replace(rope, scaling=implied[0]) if implied and rope.kind == NO_SCALING else rope


def _scaling_drifts(configs: Configs, expected: Rope, found: Rope) -> list[Drift]:
    names = ["scaling", *_SHARED.get(expected.kind or "", ())]
    if not (configs.expected.is_restated or configs.found.is_restated) and expected.kind != NO_SCALING:
        names += [*_IN_CONFIGS, "original_context"]
    return drifts(expected, found, dict.fromkeys(names))


def _unsupported(configs: Configs, expected: Setting[str], found: Setting[str]) -> Fault:
    if expected.value != "dynamic":
        raise UncheckedError(f"the rope type {quote(expected.value)} is not one that tokcheck knows")
    message = (
        "very long prompts will give worse output: the reference has `dynamic` rope scaling, "
        f"which {configs.candidate.runtime.library} lacks"
    )
    return Fault(message, found.location, "warning", "runtime", help="stay within the trained context length")


@rule(
    Stage.WEIGHTS,
    reads=["tensors"],
    effect="computes",
    fix="sometimes",
    needs=[needs.SAME_NETWORK],
    may_drift=True,
    explains_run="as a warning too",
)
def rope_factors_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The factors of `longrope` or `llama3` scaling are missing, stale or unwanted. A GGUF keeps them in tensors.

    Harm: the model loads, and turns to gibberish, above all on long prompts.
    Example: Phi-3 128k, converted before its factor lists were replaced.
    Fix: copy the lists into config.json (safe), or write the tensors into a new GGUF (unsafe).
    """
    configs = configs_of(comparison)
    if not _have_factors(comparison, configs):
        return
    expected, found = factors_of(comparison.reference, configs.expected), factors_of(comparison.repaired, configs.found)
    wrong = {name: text for name in KIND_OF_TENSOR if (text := _difference(name, expected, found))}
    if not wrong:
        return
    first, in_tensors = next(iter(wrong)), configs.found.has_factor_tensors
    unloaded = {KIND_OF_TENSOR[name] for name in wrong if name in expected} - {*configs.architecture.factor_tensors}
    if in_tensors and unloaded:
        message = (
            f"{_WORSE}: {configs.candidate.runtime.library} has no `{min(unloaded)}` rope scaling for "
            f"`{configs.architecture.name}`"
        )
        yield Fault(message, first, "warning", "runtime", help="keep prompts short, or use another runtime")
        return
    wanted = {name: expected[name].value if name in expected else (1.0,) * len(found[name].value) for name in wrong}
    tensor_edits = [Edit("tensor", SetValues(values), name, safe=False) for name, values in wanted.items()]
    yield Fault(
        f"{_WORSE}: {wrong[first]}",
        found[first].location if first in found else first,
        help="convert again, or write them with `tokcheck fix --unsafe -o`"
        if in_tensors
        else "copy the reference's factors",
        notes=list(wrong.values())[1:],
        evidence={"factors": list(wrong)},
        subjects=["rope scaling"],
        edits=tensor_edits if in_tensors else copied_rope(comparison, configs),
    )


def _have_factors(comparison: Comparison, configs: Configs) -> bool:
    """Whether both sides state their scaling and at least one has factors. If not, no tensor needs reading."""
    sides = ((comparison.reference, configs.expected), (comparison.repaired, configs.found))
    return all(config.rope.scaling for _, config in sides) and any(_has_factors(*side) for side in sides)


def _has_factors(model: Model, config: ModelConfig) -> bool:
    is_stored = config.has_factor_tensors and not KIND_OF_TENSOR.keys().isdisjoint(model.tensors)
    return is_stored or config.rope.kind in KIND_OF_TENSOR.values()


def _difference(name: str, expected: Factors, found: Factors) -> str | None:
    """Describes how the factors differ, or None. Factors of 1 change nothing, so they count as absent."""
    wanted, held = (side[name].value if name in side else () for side in (expected, found))
    title = f"the {KIND_OF_TENSOR[name]} factors {quote(name)}"
    if not wanted or not held:
        is_neutral = set(wanted or held) <= {1.0}
        return None if is_neutral else f"{title} are missing" if wanted else f"the reference does not have {title}"
    if len(wanted) != len(held):
        return f"{title} have {len(held):,} values, and the reference's have {len(wanted):,}"
    stale = [
        i for i, pair in enumerate(zip(wanted, held, strict=True)) if not math.isclose(*pair, rel_tol=_FACTOR_TOLERANCE)
    ]
    if not stale:
        return None
    sample = f"{show(held[stale[0]])} instead of {show(wanted[stale[0]])}"
    return f"{title} differ from the reference's in {len(stale):,} of {len(held):,} places, such as {sample}"
