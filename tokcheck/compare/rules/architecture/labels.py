"""Whether the runtime will build the network that the weights were trained in."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.architecture.settings import architecture_of, config_of
from tokcheck.knowledge.families import ARCHITECTURES, PublishedModels, family_of
from tokcheck.knowledge.llamacpp import FOREIGN_TO_LLAMA
from tokcheck.knowledge.networks import conversion, network
from tokcheck.knowledge.recipes import recipes_by_names
from tokcheck.model.display import listing, quote
from tokcheck.runtimes.network.config import ModelConfig
from tokcheck.runtimes.network.layout import Layout
from tokcheck.runtimes.runtime import Model

SUBJECT = "architecture"
_CONVERT_AGAIN = (
    "convert again with a converter that knows this architecture; changing the name alone does not repair the tensors"
)


@rule(Stage.ARCHITECTURE, reads=["settings"], effect="loads", uses=["tensors"], needs=[needs.SETTINGS])
def architecture_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The candidate names another architecture than the reference.

    Harm: the weights run in the wrong network, and the model talks nonsense or does not load. This is a warning for a
    candidate without weights, for a folder whose weights a script may have rearranged for Llama's class, and for the
    rarer architectures, which older converters may have named otherwise.
    Example: a Gemma fine-tune converted as `llama`, which answered in pseudo-Latin.
    Fix: convert again. Converters also reorder rows and shift norms by architecture, so relabelling is not enough.
    """
    expected, found = config_of(comparison.reference), config_of(comparison.candidate)
    if expected.model_type and found.model_type and expected.model_type.value == found.model_type.value:
        return
    possible, own = _architectures_of(comparison.reference), _architectures_of(comparison.candidate)
    if not set(possible).isdisjoint(own) or found.model_type is None:
        return
    wanted, named = possible[0], own[0]
    runs_as_llama = wanted not in ARCHITECTURES or ARCHITECTURES[wanted].runs_as_llama
    is_recast = runs_as_llama and named == "llama" and not found.is_restated
    # Older converters gave some models the name of a relative, and llama.cpp still runs those files.
    is_sure = wanted in ARCHITECTURES and named in ARCHITECTURES
    if not (is_sure or comparison.candidate.tensors):
        raise UncheckedError("the candidate has no weights, and may hold only the vocabulary of a related model")
    has_weights = found.is_built_in or comparison.candidate.layout is not None
    yield Fault(
        f"the model may talk nonsense or not load: the architecture is `{named}`, and the reference's is `{wanted}`",
        found.model_type.location,
        "error" if has_weights and is_sure and not is_recast else "warning",
        help=_CONVERT_AGAIN,
        evidence={"reference": wanted, "candidate": named},
        subjects=[SUBJECT],
    )


def _architectures_of(model: Model) -> list[str]:
    """llama.cpp's names for the model. A wrapper around a text model may have one of its own and the text model's."""
    config, origin = config_of(model), model.network.origin()
    if config.is_restated and config.model_type and network(config.model_type.value):
        return [config.model_type.value]
    names = origin.names if origin else ()
    watched = [it for it in recipes_by_names(names) if it.architecture]
    if config.architecture:
        return [config.architecture.value, *(str(it.architecture) for it in watched if it.model_type in names)]
    converted = [it.architecture for name in names if (it := conversion(name))]
    return [*converted, *(str(it.architecture) for it in watched)] or [architecture_of(model).name]


@rule(
    Stage.ARCHITECTURE,
    reads=["architecture", "keys"],
    effect="loads",
    uses=["tensors"],
    needs=[needs.GGUF, needs.SETTINGS],
)
def architecture_mislabelled(model: Model) -> Iterator[Fault]:
    """A GGUF is labelled `llama`, and has another family's tensors, or Gemma's vocabulary and shapes.

    Harm: the model talks nonsense, or does not load. A borrowed vocabulary alone is legitimate and passes; with only
    some of Gemma's traits this is a warning. A load log shows the vocabulary and the sizes too.
    Example: `general.architecture = llama` over 256,000 Gemma tokens and the 28 layers of Gemma 7B.
    Fix: convert again. Converters also reorder rows and shift norms by architecture, so relabelling is not enough.
    """
    config = config_of(model)
    if not (config.architecture and config.architecture.value == "llama"):
        return
    layout, family = model.layout, family_of(model.vocab, model.artifact.logged)
    signs: list[str] = []
    is_sure = False
    if family and family.unlike_llama:
        signs, is_sure = _signs_of_family(family.name, family.unlike_llama, config, layout)
    if foreign := [quote(part) for part in FOREIGN_TO_LLAMA if layout and part in layout.parts]:
        signs, is_sure = [*signs, f"tensors that Llama lacks ({listing(foreign)})"], True
    if signs:
        yield Fault(
            "the model may talk nonsense or not load: the architecture is `llama`, "
            f"but the file has {', '.join(signs)}",
            config.architecture.location,
            "error" if is_sure and (layout or model.artifact.logged) else "warning",
            help=_CONVERT_AGAIN,
            evidence={"signs": signs},
            subjects=[SUBJECT],
            is_guess=True,
        )


def _signs_of_family(
    family: str, models: PublishedModels, config: ModelConfig, layout: Layout | None
) -> tuple[list[str], bool]:
    vocabulary = f"the {family} vocabulary"
    shape = tuple(
        size.value if size else 0 for size in (config.layers, config.hidden, config.feed_forward, config.heads)
    )
    if published := models.by_shape.get(shape):
        return [vocabulary, f"the sizes of {published}"], True
    _, hidden, _, heads = shape
    # Read the head size from the tensor, because a converter that took the model for a Llama did not write it.
    queries = layout.first.get("attn_q") if layout else None
    stated = config.head_size.value if config.head_size and config.head_size.origin == "declared" else 0
    rows = queries.rows if queries else heads * stated
    traits = {
        "tied embeddings": config.tied and config.tied.value,
        f"heads of size {models.head_size}": rows and rows == heads * models.head_size,
        "heads that do not add up to the hidden size": rows and rows != hidden,
    }
    shown = [trait for trait, is_shown in traits.items() if is_shown]
    return ([vocabulary, *shown] if len(shown) > 1 else []), len(shown) == len(traits)
