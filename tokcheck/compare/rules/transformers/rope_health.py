"""Rope settings that the tool which made or will load the model does not follow."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.resaving import RESAVED
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.architecture.settings import architecture_of, config_of, show
from tokcheck.knowledge import exllama
from tokcheck.knowledge.families import ARCHITECTURES
from tokcheck.knowledge.targets import in_majors
from tokcheck.model.display import listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Setting
from tokcheck.model.targets import Harm
from tokcheck.readers.gguf_shards import shards_of
from tokcheck.runtimes.network.config import NO_SCALING, ModelConfig
from tokcheck.runtimes.network.rope_factors import LONG, SHORT
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers import rope_readers as readers
from tokcheck.runtimes.transformers.config import LEGACY, NESTED, Section, scaling_block, text_section

_WORSE = "long prompts will give worse output"
_KEEP_SHORT = "stay within the original context length, or use another runtime"


@rule(
    Stage.WEIGHTS,
    reads=["tensors"],
    effect="computes",
    fix="always",
    needs=[needs.FOLDER, needs.SETTINGS],
    explains_run="as a warning too",
)
def rope_parameters_unread(model: Model) -> Iterator[Fault]:
    """The rope settings are only in `rope_parameters`, which mlx-lm, exllamav2 and transformers 4 do not read.

    Harm: they silently run with a default theta and no scaling. This is an error in an MLX or EXL2 folder, or where a
    `rope_scaling` hides the block from transformers 5 as well; otherwise a warning.
    Example: SmolLM2 saved by transformers 5 runs in mlx-lm at theta 10,000, with perplexity 19.4 instead of 17.1.
    Fix: state the same values in the old keys too (safe; unsafe where they replace another value).
    """
    config, section = config_of(model), text_section(model.artifact)
    if not section.child(NESTED).values or not (reader := readers.OLD_READERS.get(config.flavour)):
        return
    architecture_of(model)
    model_type = config.model_type.value if config.model_type else ""
    default = reader.theta(model_type)
    if model_type in reader.exempt or not (keys := readers.in_old_layout(section, model_type, default)):
        return
    is_hidden = bool(section.child(LEGACY).values) and "rope_theta" in section.child(NESTED).values
    who = f"transformers, given a {LEGACY}," if is_hidden and config.flavour == "transformers" else reader.name
    yield Fault(
        f"{who} {_outcome(config, section, default, LEGACY in keys)}, because it does not read {NESTED}",
        section.locate(NESTED),
        "error" if is_hidden or config.flavour != "transformers" else "warning",
        harm=None if is_hidden or config.flavour != "transformers" else _harm_to_old_readers(model_type),
        help=f"add {listing(keys)} to config.json, with the values in {NESTED}",
        evidence={"reader": reader.name, "keys": list(keys), **RESAVED},
        subjects=["rope layout"],
        edits=[Edit("key", value, section.locate(k).edit_key, section.get(k) is None) for k, value in keys.items()],
    )


def _harm_to_old_readers(model_type: str) -> Harm:
    in_mlx = model_type not in readers.OLD_READERS["mlx"].exempt
    return Harm(lambda target: in_mlx if target.runtime == "mlx-lm" else in_majors([4]).to(target))


def _outcome(config: ModelConfig, section: Section, default: float | None, loses_scaling: bool) -> str:
    seen, meant = readers.seen_by_old_readers(section).theta, config.rope.theta
    theta = seen.value if seen else default
    if theta is None:
        return "fails without a rope_theta"
    losses = [f"at rope theta {show(theta)} instead of {show(meant.value)}"] if meant and meant.value != theta else []
    losses += [f"without the {quote(config.rope.kind or '')} scaling"] if loses_scaling else []
    return "runs " + (", ".join(losses) or "the sliding layers at another theta")


@rule(
    Stage.WEIGHTS,
    reads=["tensors"],
    effect="computes",
    fix="sometimes",
    needs=[needs.FOLDER, needs.SETTINGS],
    explains_run="as a warning too",
)
def rope_type_unread(model: Model) -> Iterator[Fault]:
    """The tool that made an MLX, EXL2 or EXL3 folder, or that will load it, does not know its rope scaling.

    Harm: exllamav2 and mlx-lm silently run the model unscaled, which is a warning. exllamav3 refuses an unknown
    type, and exllamav2 a block that has both `type` and `rope_type`.
    Example: Phi-3 128k turned to gibberish in EXL2 when `su` was renamed `longrope`, which came in version 0.1.7.
    Fix: convert again with a newer tool, as the calibration is wrong too. If there are two type keys, drop one (safe).
    """
    config = config_of(model)
    if config.flavour not in ("mlx", "exl2", "exl3") or not (scaling := config.rope.scaling):
        return
    block, name = scaling_block(text_section(model.artifact)), quote(scaling.value)
    if config.flavour == "exl2":
        yield from _unread_by_exllamav2(config, scaling, block)
    elif config.flavour == "exl3" and scaling.value not in exllama.ROPE_TYPES:
        yield Fault(f"exllamav3 refuses the rope type {name}", scaling.location, help="use another format")
    elif config.flavour == "mlx" and scaling.value != NO_SCALING:
        model_type = config.model_type.value if config.model_type else ""
        if model_type in readers.MLX_UNSCALED:
            message = f"{_WORSE}: mlx-lm does not apply {name} rope scaling to `{model_type}`"
            yield Fault(message, scaling.location, "warning", "runtime", help=_KEEP_SHORT)


def _unread_by_exllamav2(config: ModelConfig, scaling: Setting[str], block: Section) -> Iterator[Fault]:
    version = config.tool_version.value if config.tool_version else ""
    numbers = tuple(map(int, re.findall(r"[0-9]{1,6}", version)[:3]))
    if scaling.value not in exllama.ROPE_TYPES:
        message = f"{_WORSE}: exllamav2 ignores the rope type {quote(scaling.value)}"
        yield Fault(message, scaling.location, "warning", "runtime", help=_KEEP_SHORT)
    elif (
        scaling.value == "longrope" and block.values.get("type") != "su" and () < numbers < exllama.FIRST_WITH_LONGROPE
    ):
        yield Fault(
            f"{_WORSE}: exllamav2 {quote(version)} made this folder, "
            "and before 0.1.7 it ignored the rope type `longrope`",
            scaling.location,
            "warning",
            help="convert again with 0.1.7 or later; naming the type `su` helps an old loader, but not the calibration",
            notes=["builds from just after the fix still call themselves 0.1.6"],
        )
    if block.path[-1] == LEGACY and block.get("type") and block.get("rope_type"):
        edit = Edit("key", None, block.locate("type").edit_key, block.values["type"] == block.values["rope_type"])
        message = f"exllamav2 refuses a {LEGACY} that has both `type` and `rope_type`"
        yield Fault(message, block.locate("type"), help="keep one of them", edits=[edit])


@rule(
    Stage.WEIGHTS,
    reads=["tensors"],
    effect="computes",
    needs=[needs.GGUF, needs.SETTINGS],
    explains_run="as a warning too",
)
def rope_factors_missing(model: Model) -> Iterator[Fault]:
    """A GGUF's keys call for `longrope` scaling, and it lacks a factor tensor.

    Harm: llama.cpp loads the file and runs it unscaled, so the model talks nonsense on long prompts.
    Example: a Phi-3 with a context of 131,072, an original context of 4,096, and no `rope_factors_long.weight`.
    Fix: convert again, or write the tensors from the source into a new file (unsafe).
    """
    config = config_of(model)
    if not _is_longrope(config):
        return
    model.require("tensor list")
    shards = shards_of(model.artifact)
    names = {tensor.name for shard in shards.found for tensor in shard.header.tensors}
    names.update(name for name, _ in model.artifact.tensor_edits)
    if shards.is_complete and (absent := [name for name in (LONG, SHORT) if name not in names]):
        yield Fault(
            f"{_WORSE}: the keys call for `longrope` scaling, and the file lacks {' and '.join(map(quote, absent))}",
            absent[0],
            "error" if config.rope.kind == "longrope" or _has_attention_factor(config) else "warning",
            help="convert again, or `tokcheck fix FILE --from SOURCE --unsafe -o NEW`",
            subjects=["rope scaling"],
            is_guess=True,
        )


def _has_attention_factor(config: ModelConfig) -> bool:
    return config.rope.attention_factor is not None and config.rope.attention_factor.origin == "declared"


def _is_longrope(config: ModelConfig) -> bool:
    """Phi-3's converter writes no scaling type, so there a context longer than the original one means longrope."""
    if config.architecture is None or config.rope.kind not in (NO_SCALING, "longrope"):
        return False
    context, original = config.context, config.rope.original_context
    is_stretched = context is not None and original is not None and context.value > original.value
    return config.rope.kind == "longrope" or (
        ARCHITECTURES[config.architecture.value].omits_longrope_type and is_stretched
    )
