"""Whether a projector belongs to the model that it is to be served with, and which builds can load it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.knowledge.history import LLAMA_CPP
from tokcheck.knowledge.targets import in_builds
from tokcheck.model.display import quote
from tokcheck.model.parts import Gap
from tokcheck.model.targets import Harm
from tokcheck.readers.gguf_purpose import is_projector, projector_width

_TYPE_KEYS = ("clip.projector_type", "clip.vision.projector_type", "clip.audio.projector_type")
_PROJECTOR = needs.each_side(lambda model: is_projector(model.artifact), "is not a projector", Gap.OTHER_KIND)


@rule(
    Stage.ARCHITECTURE,
    reads=["settings"],
    effect="loads",
    needs=[needs.of_candidate(_PROJECTOR)],
    judges_projectors=True,
)
def projector_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A projector writes vectors of another width than its model reads.

    Harm: llama.cpp refuses the pair with "mismatch between text model and mmproj".
    Example: the mmproj file of a family's 7B model, beside its 3B.
    Fix: use the projector that was converted from this model's own source.
    """
    config, width = comparison.reference.config, projector_width(comparison.candidate.artifact)
    if not (config and config.hidden and width):
        raise UncheckedError("the projector or its model does not state its width")
    if width.value != config.hidden.value:
        yield Fault(
            f"the model will not load with this projector: it writes {width.value:,} numbers for each patch, "
            f"and {comparison.reference.path} reads {config.hidden.value:,}",
            width.location,
            help="use the projector that was converted from this model's own source, with `--mmproj`",
            evidence={"projector": width.value, "model": config.hidden.value},
            subjects=["projector"],
        )


@rule(
    Stage.ARCHITECTURE,
    reads=["settings"],
    effect="loads",
    needs=[needs.of_candidate(_PROJECTOR)],
    judges_projectors=True,
)
def projector_recent(comparison: Comparison) -> Iterator[Fault]:
    """Some builds of llama.cpp do not know the projector's type.

    Harm: they refuse the projector. It is a finding only for a build that `--for` names.
    Example: `qwen3vl_merger` in b6170.
    Fix: update llama.cpp.
    """
    for key in _TYPE_KEYS:
        kind = comparison.candidate.artifact.content.value(key, str)
        if kind and (last := LLAMA_CPP.last_without("projector", kind)):
            yield Fault(
                f"llama.cpp {last} and older will not load the projector: they do not know the type {quote(kind)}",
                key,
                "note",
                harm=Harm(in_builds(partial(LLAMA_CPP.lacks, "projector", kind)), is_quiet=True),
                help="update llama.cpp",
                subjects=["build"],
            )
