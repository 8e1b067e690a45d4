"""Whether the steps around the table suit its tokens, judged without a reference."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.compare.probes.counterexamples import texts_where
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.llamacpp.pre_fit import fit_for
from tokcheck.knowledge.families import family_of
from tokcheck.model.artifact import Format
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.gguf import FLAG_KEYS
from tokcheck.readers.tokenizer_json import steps
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model


@rule(Stage.PIPELINE, reads=["files"], effect="encodes", needs=[needs.BYTE_LEVEL_JSON, needs.encoder])
def byte_level_step_missing(model: Model) -> Iterator[Fault]:
    """The tokens are spelled byte by byte, and the pipeline does not spell text that way.

    Harm: spaces and all non-ASCII text are lost: "hello world" comes back as "helloworld".
    Example: a DeepSeek tokenizer saved again through the Llama class, which installs Metaspace.
    Fix: copy the source's pre-tokenizer and decoder.
    """
    pipeline = model.pipeline
    types = [step.get("type") for stage in (pipeline.normalizer, pipeline.splitter) for step in steps(stage)]
    if "ByteLevel" not in types:
        seen = model.surface(model.encode("hello world") or ())
        if " world" not in seen:
            message = f"`hello world` becomes {quote(seen)}: the vocabulary is byte-level, and no ByteLevel step is run"
            advice = "restore the source's pre-tokenizer and decoder with `tokcheck fix FILE --from SOURCE`"
            yield Fault(message, model.locate("splitter"), help=advice, subjects=["splitter"])


@rule(Stage.PIPELINE, reads=["files"], effect="encodes", needs=[needs.BYTE_LEVEL_JSON, needs.encoder])
def split_unusual(model: Model) -> Iterator[Fault]:
    """A tokenizer.json splits text unlike the tekken.json beside it, or unlike its vocabulary's family.

    Harm: words are probably cut unlike in training. A model that was trained this way must stay so: only the source
    can tell, so this is a warning.
    Example: Mistral Small 3.1 shipped with Llama 3's pattern.
    Fix: copy the source's pre-tokenizer.
    """
    if (tekken := model.artifact.parts.get("tekken.json")) and tekken.format is Format.TEKKEN:
        text = _first_difference(model, resolve(tekken))
        unlike = text and f"tekken.json, for example {quote(text)}"
    else:
        family = family_of(model.vocab)
        fit = fit_for(model) if family and family.pre else None
        unlike = f"the {family.name} family" if family and fit and family.pre not in fit.names else None
    if unlike:
        advice = "run `tokcheck compare SOURCE FOLDER` to see whether the model was trained this way"
        location = model.locate("splitter")
        yield Fault(
            f"words may be cut unlike in training: text is split differently from {unlike}",
            location,
            "warning",
            help=advice,
            subjects=["splitter"],
            is_guess=True,
        )


def _first_difference(model: Model, other: Model) -> str | None:
    if model.pipeline.patterns == other.pipeline.patterns:
        return None
    differing = texts_where(sorted(built_in_probes(), key=len), model, other, same=False)
    whole = set(model.whole_ids)
    return next((text for text in differing if whole.isdisjoint(model.encode(text) or ())), None)


@rule(Stage.PIPELINE, reads=["absent keys"], effect="encodes", fix="always", needs=[needs.GGUF])
def space_prefix_unusual(model: Model) -> Iterator[Fault]:
    """A GGUF puts a space before text although its vocabulary's family does not, or the reverse.

    Harm: the first word, and each word after a special token, gets another id. An absent key means true, which is an
    error for a family that needs false; a key that was set on purpose is a warning, as is what a load log shows.
    Example: early Gemma GGUFs, in which every role name began with a space.
    Fix: set the family's value (unsafe).
    """
    family = family_of(model.vocab, model.artifact.logged) if model.pipeline.algorithm == "spm" else None
    adds, key = model.pipeline.prefix_scheme != "never", FLAG_KEYS["add_space_prefix"]
    logged = model.artifact.logged
    if family and family.adds_space_prefix is (not adds) and not (logged and key in logged.unread):
        yield Fault(
            f"the first word will get another id: {'a' if adds else 'no'} space is put before text, "
            f"unlike in the {family.name} family",
            key,
            "warning" if logged or key in model.artifact.content.metadata else "error",
            help=f"set {key} to {str(not adds).lower()}",
            subjects=["add_space_prefix"],
            edits=[Edit("add_space_prefix", not adds, safe=False)],
            is_guess=True,
        )
