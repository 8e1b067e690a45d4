"""The block for multi-token prediction, which settings may count although its tensors are gone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.llamacpp.builds import predicted_architecture
from tokcheck.compare.rules.weights.inventory import has_layers
from tokcheck.compare.rules.weights.lost import DRAFTING, part_of
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY
from tokcheck.knowledge.history import LLAMA_CPP
from tokcheck.knowledge.targets import in_builds, measured_targets
from tokcheck.model.artifact import Format
from tokcheck.model.display import count, quote
from tokcheck.model.edit import Edit
from tokcheck.model.gguf import Field
from tokcheck.model.run import Run
from tokcheck.model.setting import Location
from tokcheck.model.targets import Harm
from tokcheck.runtimes.llamacpp.effective_keys import stated_keys
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.config import text_section

_COUNTS = ("mtp_num_hidden_layers", "num_nextn_predict_layers")


@rule(
    Stage.WEIGHTS,
    reads=["tensors"],
    effect="loads",
    fix="sometimes",
    uses=["files"],
    needs=[needs.SETTINGS, needs.TENSOR_LIST, has_layers],
)
def mtp_block_missing(model: Model, run: Run) -> Iterator[Fault]:
    """The settings count a block for multi-token prediction (MTP), and its tensors are not there.

    Harm: the newest llama.cpp loads such a GGUF, and older builds refuse it. A folder still runs, so there it is a
    note; llama.cpp's converter makes such a GGUF of it.
    Example: a Qwen 3.5 fine-tune that was merged with transformers, which drops the `mtp` tensors.
    Fix: take the block out of the GGUF's counts (unsafe, unless `--for` names a build that needs it), or convert with
    `--no-mtp`.
    """
    if any(part_of(tensor, model) == DRAFTING for tensor in model.tensors.values()):
        return
    if model.artifact.format is Format.GGUF:
        yield from _in_gguf(model, run)
    elif (counted := text_section(model.artifact).get(*_COUNTS)) and counted.value:
        yield Fault(
            f"a GGUF of this folder will not load in older llama.cpp: {quote(counted.location.key)} counts "
            "an MTP block, and its tensors are gone",
            counted.location,
            "note",
            harm=_harm(predicted_architecture(model.artifact)),
            help="convert it with `--no-mtp`",
            subjects=[DRAFTING],
        )


def _in_gguf(model: Model, run: Run) -> Iterator[Fault]:
    name, stated = model.artifact.content.value(ARCHITECTURE_KEY), stated_keys(model.artifact.content)
    blocks, extra = stated.get("block_count"), stated.get("nextn_predict_layers")
    if not (type(blocks) is int and type(extra) is int and 0 < extra < blocks):
        return
    edits = [
        *model.network.setting_edits(Location(f"{name}.block_count"), blocks - extra),
        Edit("key", None, f"{name}.nextn_predict_layers"),
    ]
    # A key with a value for each block would then have too many.
    by_block = [key for key, value in stated.items() if isinstance(value, list) and len(value) == blocks]
    for key in (f"{name}.{key}" for key in by_block):
        field = model.artifact.content.metadata[key]
        edits.append(Edit("key", Field(field.type, field.value[: blocks - extra], field.item_type), key))
    harm = _harm(name)
    failing = [it.version for it in measured_targets("llama.cpp") if harm.to(it)]
    yield Fault(
        f"older llama.cpp will not load the model: it counts {count(blocks, 'block')}, {extra:,} of them for MTP, "
        f"and holds only the other {blocks - extra:,}",
        f"{name}.nextn_predict_layers",
        "warning",
        help=f"set `block_count` to {blocks - extra} and remove `nextn_predict_layers`, or convert with `--no-mtp`",
        harm=harm,
        notes=[f"builds up to {last} stop with `missing tensor`" for last in failing[-1:]],
        subjects=[DRAFTING],
        edits=[replace(edit, safe=harm.hits(run.targets)) for edit in edits],
    )


def _harm(architecture: str | None) -> Harm:
    def refuses(build: str) -> bool:
        return not (LLAMA_CPP.value("network", architecture or "", build) or {}).get("allows_no_mtp")

    return Harm(in_builds(partial(LLAMA_CPP.harms, "network", test=refuses, is_lack=True)))
