"""`tokenizer.ggml.pre`, judged without a reference."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from functools import partial

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.llamacpp.pre_fit import fit_for
from tokcheck.compare.targeting import targets_of
from tokcheck.knowledge.families import family_of
from tokcheck.knowledge.history import LLAMA_CPP, order_of
from tokcheck.knowledge.llamacpp import OLD_BUILD
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS
from tokcheck.knowledge.targets import in_builds, measured_targets
from tokcheck.model.display import count, quote
from tokcheck.model.edit import Edit
from tokcheck.model.gguf import PRE_KEY
from tokcheck.model.run import Run
from tokcheck.model.targets import AFTER_CONVERSION, Harm, Target
from tokcheck.runtimes.llamacpp.runtime import RUNTIME
from tokcheck.runtimes.runtime import Model

_WITH_SOURCE = "run `tokcheck compare SOURCE FILE` to find the name that fits"


def _guess(model: Model) -> tuple[str, list[Edit]]:
    family = family_of(model.vocab, model.artifact.logged)
    if family is None or family.pre is None:
        return _WITH_SOURCE, []
    advice = f"set it to {family.pre}, as usual for the {family.name} vocabulary, or {_WITH_SOURCE}"
    return advice, [Edit("pre", family.pre, safe=False)]


@rule(
    Stage.PIPELINE, reads=["absent keys"], effect="encodes", fix="sometimes", uses=["pipeline"], needs=[needs.PRE_NAME]
)
def pre_missing(model: Model) -> Iterator[Fault]:
    """A BPE GGUF does not say how to split text.

    Harm: llama.cpp falls back to a pattern that no model was trained with, so numbers and code get other ids.
    Example: Llama 3 GGUFs from before the key existed got 3333+777 wrong.
    Fix: set the name that the vocabulary's family uses (unsafe), or the one that fits the source (safe).
    """
    if not model.pipeline.pre and PRE_KEY not in {r.location for r in model.refusals}:
        advice, edits = _guess(model)
        message = "numbers and code will be split unlike in training: the pre-tokenizer name is missing"
        yield Fault(message, PRE_KEY, help=advice, subjects=["pre"], edits=edits)


@rule(Stage.PIPELINE, reads=["keys"], effect="loads", fix="sometimes", needs=[needs.GGUF])
def pre_unknown(model: Model) -> Iterator[Fault]:
    """llama.cpp does not know the pre-tokenizer name.

    Harm: the file does not load. On an architecture that tokcheck does not know either, this is a warning.
    Example: `llama_bpe` for `llama-bpe`.
    Fix: set the name that fits the source. If your llama.cpp knows the name, check with `--engine llama.cpp`.
    """
    if any(refusal.cause == "unknown-pre" for refusal in model.refusals):
        pre = model.pipeline.pre or ""
        close = difflib.get_close_matches(pre, PRE_TOKENIZERS, 1, 0.85)
        advice, edits = (
            (f"set it to {close[0]}, the nearest known name", [Edit("pre", close[0], safe=False)])
            if close
            else _guess(model)
        )
        yield Fault(
            f"{RUNTIME} will not load it: the pre-tokenizer name {quote(pre)} is unknown",
            PRE_KEY,
            help=advice,
            notes=["the name may just be newer than tokcheck; `--engine llama.cpp` asks the installed library"],
            subjects=["pre"],
            edits=edits,
            unknown_name=f"the pre-tokenizer name {quote(pre)}",
        )


@rule(Stage.PIPELINE, reads=["keys"], effect="encodes", fix="sometimes", uses=["pipeline"], needs=[needs.PRE_NAME])
def pre_unusual(model: Model) -> Iterator[Fault]:
    """The pre-tokenizer name is `default`, or not the one that this vocabulary's family uses.

    Harm: text is probably split unlike in training. Only the source can tell, so this is a warning, unless the name is
    `default` and the family is known.
    Example: a converter that writes `default` for every pattern that it does not recognise.
    Fix: set the family's name (unsafe), or the one that fits the source (safe).
    """
    pre = model.pipeline.pre
    if pre not in PRE_TOKENIZERS:
        return
    family = family_of(model.vocab, model.artifact.logged)
    usual = family.pre if family else None
    if pre == "default" or (usual and PRE_TOKENIZERS[usual].behaviour != PRE_TOKENIZERS[pre].behaviour):
        advice, edits = _guess(model)
        if pre != "default":
            advice = f"unless it was taken from the source, {advice}"
        yield Fault(
            f"text is probably split unlike in training: the pre-tokenizer name is {quote(pre)}, "
            + (f"and this vocabulary usually has `{usual}`" if usual else "which converters write as a last resort"),
            PRE_KEY,
            "error" if usual and pre == "default" else "warning",
            help=advice,
            subjects=["pre"],
            edits=edits,
            is_guess=True,
        )


@rule(Stage.PIPELINE, reads=["keys"], effect="loads", fix="sometimes", uses=["pipeline"], needs=[needs.PRE_NAME])
def pre_recent(model: Model, run: Run) -> Iterator[Fault]:
    """Older builds of llama.cpp refuse the pre-tokenizer name.

    Harm: people whose llama.cpp came from a package manager cannot load the file yet. Without `--for` this is reported
    only if conda-forge's build lacks the name.
    Example: that build lacks more than twenty names.
    Fix: set an older name that splits alike (unsafe, unless `--for` names a build that needs it and nothing else
    changes). Where there is none, nothing can be done and this is a note.
    """
    name = model.pipeline.pre or ""
    if name not in PRE_TOKENIZERS or not (last := LLAMA_CPP.last_without("pre", name)):
        return
    harm = Harm(in_builds(partial(LLAMA_CPP.lacks, "pre", name)), is_quiet=order_of(last) < (OLD_BUILD,))
    harmed = [it for it in targets_of(model, run) if harm.to(it)]
    older = _older_name(name, harmed or [it for it in measured_targets("llama.cpp") if it.earliest == (OLD_BUILD,)])
    is_same = bool(harmed) and PRE_TOKENIZERS.get(older or "") == PRE_TOKENIZERS[name]
    yield Fault(
        f"llama.cpp {last} and older will not load it: they lack the name `{name}`",
        PRE_KEY,
        "warning" if older else "note",
        harm=harm,
        help=f"set it to the older name `{older}`, which splits alike" if older else "update llama.cpp",
        subjects=["recent"],
        edits=[Edit("pre", older, safe=is_same)] if older else [],
    )


def _older_name(name: str, builds: Sequence[Target]) -> str | None:
    """One that all these builds know. One that also decodes alike and has the same defaults is preferred."""
    found = PRE_TOKENIZERS[name]
    alike = (other for other, it in PRE_TOKENIZERS.items() if it.behaviour == found.behaviour and other != name)
    known = (other for other in alike if all(LLAMA_CPP.lacks("pre", other, build) is False for build in builds))
    return min(known, key=lambda other: PRE_TOKENIZERS[other] != found, default=None)


@rule(Stage.PIPELINE, reads=["files"], effect="encodes", needs=[needs.BYTE_LEVEL_JSON, needs.encoder])
def pre_for_conversion(model: Model) -> Iterator[Fault]:
    """Says which `pre` name fits a byte-level BPE tokenizer, or that none does.

    Harm: if none does, every GGUF of this model splits some texts unlike in training. Otherwise this is a note, and
    the answer to the converter's "BPE pre-tokenizer was not recognized".
    Example: a new model with a pattern of its own.
    Fix: none. llama.cpp needs a new pre-tokenizer.
    """
    if not (fit := fit_for(model)):
        return
    evidence = {"fits": list(fit.names), "exact": not fit.failures}
    location = model.locate("splitter")
    if not fit.failures:
        yield Fault(
            f"a GGUF of this model needs pre = {fit.names[0]}{fit.as_good}", location, "note", evidence=evidence
        )
        return
    shortest = quote(min(fit.failures, key=len))
    yield Fault(
        "a GGUF of this model will split some texts differently: no pre-tokenizer of llama.cpp fits exactly, "
        f"and the nearest is `{fit.names[0]}`",
        location,
        "warning",
        "runtime",
        harm=AFTER_CONVERSION._replace(severity=None),
        notes=[f"it differs on {len(fit.failures):,} of {count(fit.probes, 'probe')}, such as {shortest}"],
        evidence=evidence,
    )
