"""How text is cut into words before merging."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.needs import is_byte_level_json
from tokcheck.compare.probes.from_tokens import shape_probes, unmerged_words
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.decoding.samples import EVERYDAY
from tokcheck.compare.rules.llamacpp.pre_fit import (
    Fit,
    best_fit,
    fit_for,
    splitting_probes,
    whole_word_probes,
)
from tokcheck.compare.tokenizer_fields import described
from tokcheck.knowledge.families import family_of
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS
from tokcheck.model.display import count, quote
from tokcheck.model.edit import Edit
from tokcheck.runtimes.runtime import Model

# The share of the probes below which a difference in splitting counts as rare. Probes are chosen to be unusual.
_RARE = 0.05

# A name that still fails some probes is worth switching to only if it fails this many times fewer.
_CLEARLY_BETTER = 4


def _is_clearly_better(fit: Fit, failures: int) -> bool:
    return len(fit.failures) * _CLEARLY_BETTER < failures and (not fit.failures or failures > _CLEARLY_BETTER)


def _wrong_splits(comparison: Comparison) -> list[str]:
    reference, candidate = comparison.reference, comparison.repaired
    if comparison.same_library and reference.pipeline.splitter == candidate.pipeline.splitter:
        return []
    words = whole_word_probes(reference) if reference.pipeline.ignore_merges != candidate.pipeline.ignore_merges else []
    wrong = comparison.differing(comparison.add_probes(splitting_probes(reference, comparison.probes, words)))
    # If the candidate changes a text, its normalizer is the cause. In a GGUF, though, `pre` also picks the normalizer.
    return wrong if candidate.needs_pre else [text for text in wrong if not comparison.surfaces_differ(text)]


def _first_wrong_splits(comparison: Comparison) -> list[str]:
    """Tries first the words that only a whole-word lookup gives, since merging every probe is slow."""
    reference = comparison.reference
    if reference.pipeline.ignore_merges and not comparison.repaired.pipeline.ignore_merges:
        words = whole_word_probes(reference, comparison.repaired)
        texts = set(splitting_probes(reference, comparison.probes, words))
        if wrong := comparison.differing([text for text in words if text in texts]):
            return wrong
    return _wrong_splits(comparison)


def _by_name_alone(reference: Model, candidate: Model) -> Iterator[Fault]:
    """For a candidate without tables, such as a load log: tries its `pre` name on the reference's tables."""
    if not (is_byte_level_json(reference) or reference.needs_pre) or not (fit := fit_for(reference)):
        raise UncheckedError(
            "without its tokens, the pre-tokenizer name can be tried only on a byte-level BPE reference"
        )
    if (pre := candidate.pipeline.pre) not in fit.names and not fit.failures:
        message = (
            f"text will be split differently: the pre-tokenizer name is {quote(pre) if pre else 'missing'}, "
            f"and `{fit.names[0]}` fits the reference"
        )
        edits = [Edit("pre", fit.names[0])]
        yield Fault(message, candidate.locate("pre"), help=f"set it to {fit.names[0]}", subjects=["pre"], edits=edits)


@rule(
    Stage.PIPELINE,
    reads=["pipeline", "absent keys"],
    effect="encodes",
    fix="sometimes",
    uses=["ids", "tokens"],
    needs=[needs.of_candidate(needs.PRE_NAME), needs.split_pattern, needs.of_reference(needs.encoder)],
)
def pre_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """`tokenizer.ggml.pre` is missing, unknown, or splits text unlike the reference.

    Harm: numbers, code and some words get other ids than in training, which quietly costs accuracy.
    Example: Llama 3 labelled `smaug-bpe` or `default` instead of `llama-bpe`.
    Fix: set the name that fits, found by trying them all. Whether BOS is added stays as it was (safe). The family's
    own name is kept, with a warning, if the reference departs from it only on rare texts.
    """
    reference, candidate = comparison.reference, comparison.repaired
    pre = candidate.pipeline.pre
    if not candidate.shows("tokens"):
        yield from _by_name_alone(reference, candidate)
        return
    wrong = [] if pre and pre not in PRE_TOKENIZERS else _first_wrong_splits(comparison)
    if pre in PRE_TOKENIZERS and not wrong:
        return
    words = whole_word_probes(reference, candidate)
    texts = splitting_probes(reference, comparison.probes, words)
    if pre in PRE_TOKENIZERS and not words:
        # All the probes have run, so another name must pass most of those that failed. The last are tried first.
        texts = [*dict.fromkeys([*wrong, *texts])][::-1]
        fit = best_fit(reference, candidate, texts, False, most_failures=len(wrong) // _CLEARLY_BETTER)
    else:
        fit = best_fit(reference, candidate, texts, every_name=False)
    if fit is None:
        return
    # Probes that an exact name has passed need not run again. If no name is exact, later rules must explain the rest.
    comparison.add_probes(texts if fit.failures else wrong)
    if pre in PRE_TOKENIZERS and fit.failures and not _is_clearly_better(fit, len(comparison.differing(texts))):
        return
    is_unknown = bool(pre) and pre not in PRE_TOKENIZERS
    effect = "llama.cpp will not load it" if is_unknown else "text will be split differently"
    state = f"{quote(pre or '')} is unknown" if is_unknown else f"is {quote(pre) if pre else 'missing'}"
    score = f"all but {len(fit.failures):,}" if fit.failures else "all"
    is_inherited = comparison.same_library and not pre and not reference.pipeline.pre
    if not is_inherited:
        fault = Fault(
            f"{effect}: the pre-tokenizer name {state}, and `{fit.names[0]}` "
            f"{'comes closest to' if fit.failures else 'fits'} the reference",
            candidate.locate("pre"),
            help=f"set it to {fit.names[0]}",
            notes=[
                *(["a llama.cpp that is newer than tokcheck may know this name"] if is_unknown else []),
                f"{fit.names[0]} matches {score} of {count(fit.probes, 'probe')}{fit.as_good}",
            ],
            evidence={"candidate": pre, "fits": list(fit.names), "exact": not fit.failures},
            # A file that names another algorithm had no use for the name, so the two have one cause.
            subjects=["pre"] if comparison.candidate.needs_pre else ["pre", "algorithm"],
            edits=[Edit("pre", fit.names[0], safe=len(fit.failures) * 100 <= fit.probes)],
            probes=wrong,
            unknown_name=f"the pre-tokenizer name {quote(pre or '')}" if is_unknown else "",
        )
        yield _keeping_familys_name(fault, comparison) if len(wrong) <= _RARE * fit.probes else fault


def _keeping_familys_name(fault: Fault, comparison: Comparison) -> Fault:
    """Saving with transformers 5 can drop a step that only rare texts need. The model was trained with that step."""
    reference, pre = comparison.reference, comparison.repaired.pipeline.pre
    family = family_of(reference.vocab)
    if reference.needs_pre or not family or not pre or pre != family.pre or comparison.differing(EVERYDAY):
        return fault
    return replace(
        fault,
        message=f"a few rare texts will be split differently: the pre-tokenizer name is {quote(pre)}, as usual for "
        f"the {family.name} vocabulary, and the reference departs from that",
        severity="warning",
        help="keep the name; saving a tokenizer with transformers 5 can drop a step of the original's",
        withholds_edits=True,
    )


@rule(Stage.PIPELINE, reads=["pipeline", "ids"], effect="encodes", fix="always", needs=[needs.split_pattern])
def ignore_merges_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """One side looks a whole word up before merging, and the other does not.

    Harm: tokens that no merge arrives at are produced on one side only.
    Example: Llama 3's ` Việt` is one token with `ignore_merges` and three without.
    Fix: copy the flag (safe). In a GGUF it follows the `pre` name, and `pre-mismatch` reports it.
    """
    reference, candidate = comparison.reference, comparison.repaired
    expected = reference.pipeline.ignore_merges
    if candidate.traits.stores_pipeline and expected != candidate.pipeline.ignore_merges:
        yield Fault(
            f"some words can get other ids: ignore_merges is {'off' if expected else 'on'} here, "
            f"and {'on' if expected else 'off'} in the reference",
            candidate.locate("ignore_merges"),
            help=f"set ignore_merges to {str(expected).lower()}",
            subjects=["ignore_merges"],
            edits=[Edit("ignore_merges", expected)],
            probes=unmerged_words(candidate.vocab),
            unproven="note",
        )


@rule(
    Stage.PIPELINE,
    reads=["pipeline", "ids"],
    effect="encodes",
    fix="sometimes",
    uses=["tokens"],
    needs=[needs.split_pattern],
)
def split_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The pre-tokenizer of a tokenizer.json splits text unlike the reference.

    Harm: numbers, code or whole scripts get other ids than in training.
    Example: a quantized release that lost `\\p{M}` from its pattern when it was saved again.
    Fix: copy the reference's pre-tokenizer (safe), if that is a tokenizer.json too.
    """
    reference, candidate = comparison.reference, comparison.repaired
    if not candidate.traits.stores_pipeline or reference.pipeline.splitter == candidate.pipeline.splitter:
        return
    message = "some texts can get other ids: they are split into words differently from the reference"
    location = candidate.locate("splitter")
    if comparison.same_library and reference.pipeline.prefix_scheme == candidate.pipeline.prefix_scheme:
        patterns = reference.pipeline.patterns, candidate.pipeline.patterns
        shown = {"here": " then ".join(patterns[1]), "reference": " then ".join(patterns[0])}
        yield Fault(
            message,
            location,
            help="copy the reference's pre_tokenizer",
            notes=[f"{side}: {quote(text, 200)}" for side, text in shown.items() if text and patterns[0] != patterns[1]]
            or described(reference, candidate, "pre_tokenizer"),
            subjects=["splitter"],
            edits=[Edit("splitter", reference.pipeline.splitter)],
            probes=[*comparison.probes, *shape_probes(reference.vocab, [*patterns[0], *patterns[1]])],
            unproven="note",
        )
    elif not comparison.same_library and reference.pipeline.algorithm == "bpe" and (wrong := _wrong_splits(comparison)):
        fit = best_fit(candidate, reference, splitting_probes(candidate, wrong)) if reference.needs_pre else None
        if not reference.traits.has_fixed_pipelines or (fit and _is_clearly_better(fit, len(wrong))):
            notes = [f"other ids on {count(wrong, 'probe')}", *([f"it splits as `{fit.names[0]}` does"] if fit else [])]
            yield Fault(
                message,
                location,
                help="take the pre_tokenizer from the model's original tokenizer.json",
                notes=notes,
                subjects=["splitter"],
                probes=wrong,
                workaround=lambda text: (text,) if comparison.surfaces_differ(text) else (),
            )
