"""Whether a projector belongs to the model that it is to be served with."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.model.parts import Gap
from tokcheck.readers.gguf_purpose import is_projector, projector_width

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
