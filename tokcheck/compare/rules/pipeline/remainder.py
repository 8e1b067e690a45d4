"""What still differs once the tables, the splitting and the spaces agree."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes import workarounds
from tokcheck.compare.probes.from_tokens import is_text
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.tokenizer_fields import described
from tokcheck.editing.normalizers import is_json_stage
from tokcheck.model.display import count
from tokcheck.model.edit import Edit
from tokcheck.readers.tokenizer_json import steps
from tokcheck.runtimes.runtime import Model

# With one of these a tokenizer.json merges in another way, however it splits.
_MERGE_OPTIONS = frozenset({"dropout", "continuing_subword_prefix", "end_of_word_suffix"})


def _whole_tokens(model: Model, text: str, whole: set[int]) -> list[int]:
    return [token_id for token_id in model.encode(text) or () if token_id in whole]


def _normalizer_name(model: Model) -> str:
    normalizer = model.pipeline.normalizer
    if is_json_stage(normalizer):
        return " then ".join(str(step.get("type")) for step in steps(normalizer)) or "none"
    return ", ".join(name for name, value in normalizer.items() if value) or "none"


@rule(
    Stage.PIPELINE,
    reads=["pipeline", "ids"],
    effect="encodes",
    fix="sometimes",
    uses=["files", "tokens"],
    needs=[needs.split_pattern],
)
def normalizer_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The two sides rewrite or drop characters differently before encoding.

    Harm: accents, compatibility forms, case or white space reach the model in another form than in training.
    llama.cpp applies no normalizer to BPE and SentencePiece vocabularies, which is a limit of the runtime.
    Example: Qwen's NFC step, so that `e` followed by a combining accent stays two characters in llama.cpp.
    Fix: copy the reference's normalizer (safe) where the format has one. Otherwise normalize the input first.
    """
    reference = comparison.reference
    edits = [Edit("normalizer", reference.pipeline.normalizer)]
    if (shown := _rewritten(comparison)) and comparison.mends(edits, shown):
        yield _normalizer_fault(comparison, shown, edits)
        shown = _rewritten(comparison, comparison.attempt(edits))
    if shown:
        yield _normalizer_fault(comparison, shown, [])


def _matched_whole(comparison: Comparison) -> set[int]:
    """The reference's whole tokens, except the unknown token, which any character outside the vocabulary gives."""
    return set(comparison.reference.whole_ids).difference(model.id_of("unk") for model in comparison.sides.values())


def _rewritten(comparison: Comparison, edited: Model | None = None) -> list[str]:
    """The probes that the two sides hand to the model as different texts."""
    reference, candidate, whole = comparison.reference, edited or comparison.repaired, _matched_whole(comparison)
    differing = comparison.differing(None, candidate)
    if comparison.same_library and reference.pipeline.normalizer == candidate.pipeline.normalizer:
        return []
    return [
        text
        for text in differing
        if comparison.surfaces_differ(text, candidate)
        and _whole_tokens(reference, text, whole) == _whole_tokens(candidate, text, whole)
    ]


def _normalizer_fault(comparison: Comparison, shown: list[str], edits: list[Edit]) -> Fault:
    reference, candidate = comparison.reference, comparison.repaired
    is_fault = bool(edits) or comparison.same_library
    found, expected = _normalizer_name(candidate), _normalizer_name(reference)
    names = [f"the normalizer is {found} here, and {expected} in the reference"] if found != expected else []
    return Fault(
        "some characters get other ids: they are normalized differently from the reference",
        candidate.locate("normalizer"),
        "error" if is_fault else "warning",
        "candidate" if is_fault else "runtime",
        help="copy the reference's normalizer"
        if is_fault
        else "normalize text as the reference does, before encoding it",
        notes=described(reference, candidate, candidate.keys.get("normalizer", "")) or names,
        evidence={"probes": len(shown)},
        subjects=["normalizer" if is_fault else "normalizer limit"],
        edits=edits,
        probes=shown,
        workaround=partial(_normalized, comparison),
    )


def _normalized(comparison: Comparison, text: str) -> list[str]:
    """Rewrites a probe as the reference normalizes it, and drops the words that still differ."""
    if not comparison.surfaces_differ(text):
        return [text]
    seen = comparison.surfaces(text)[0]
    seen = seen if comparison.reference.pipeline.prefix_scheme == "never" else seen.removeprefix(" ")
    pieces = [seen] if is_text(seen) and not comparison.surfaces_differ(seen) else text.split()
    return [piece for piece in pieces if not comparison.surfaces_differ(piece)]


@rule(Stage.PIPELINE, reads=["pipeline", "ids"], effect="encodes")
def added_token_precedence(comparison: Comparison) -> Iterator[Fault]:
    """Both sides have the same added tokens, and find them at different places in a text.

    Harm: small. It needs a text in which added tokens overlap, or hold spaces.
    Example: llama.cpp takes the longest token anywhere in the text first, and `tokenizers` the leftmost.
    Fix: none. It is the runtime's own rule.
    """
    reference, candidate = comparison.reference, comparison.repaired
    whole = _matched_whole(comparison)
    differing = [] if comparison.same_library else comparison.differing()
    cuts = {text: (_whole_tokens(reference, text, whole), _whole_tokens(candidate, text, whole)) for text in differing}
    if shown := [text for text, (one, other) in cuts.items() if one != other]:
        without = workarounds.without_tokens(reference, whole)
        yield Fault(
            "some texts get other ids: the two libraries look for added tokens in different ways",
            candidate.locate("kinds"),
            "warning",
            "runtime",
            subjects=["precedence"],
            assumes_complete=True,
            probes=shown,
            workaround=lambda text: [piece for piece in without(text) if _is_plain(comparison, piece, whole)],
        )


def _is_plain(comparison: Comparison, text: str, whole: set[int]) -> bool:
    models = (comparison.reference, comparison.repaired)
    return not any(_whole_tokens(model, text, whole) for model in models) and not comparison.surfaces_differ(text)


@rule(Stage.PIPELINE, reads=["pipeline", "ids"], effect="encodes", uses=["files", "tokens"])
def score_tie(comparison: Comparison) -> Iterator[Fault]:
    """Two ways to cut a text have the same score, and the libraries round it differently.

    Harm: small. Both cuts are equally likely to the tokenizer, and it takes a run such as `33333`.
    Example: T5 gives `333`, `33` in sentencepiece and `33`, `333` in llama.cpp.
    Fix: none. It is the runtime's own arithmetic.
    """
    if comparison.same_library or any(model.pipeline.algorithm != "unigram" for model in comparison.sides.values()):
        return
    if shown := [text for text in comparison.differing() if _is_tie(comparison, text)]:
        yield Fault(
            "a few texts get other ids: where two ways to cut a word score the same, the libraries choose differently",
            comparison.candidate.locate("scores"),
            "warning",
            "runtime",
            subjects=["ties"],
            probes=shown,
            workaround=lambda text: () if _is_tie(comparison, text) else (text,),
        )


def _is_tie(comparison: Comparison, text: str) -> bool:
    scores = comparison.reference.vocab.scores or ()
    expected, found = (model.encode(text) or () for model in (comparison.reference, comparison.repaired))
    totals = [math.fsum(scores[i] for i in ids if i < len(scores)) for ids in (expected, found)]
    return math.isclose(*totals, rel_tol=1e-6) and not comparison.surfaces_differ(text)


@rule(Stage.PIPELINE, reads=["pipeline", "ids"], effect="encodes", needs=[needs.split_pattern])
def split_approximated(comparison: Comparison) -> Iterator[Fault]:
    """No `pre` name splits every text as the reference does.

    Harm: the texts concerned get other ids. llama.cpp has a fixed list of patterns, and approximates some of them.
    Example: Tekken's pattern tells upper from lower case in every script, and llama.cpp's only in ASCII.
    Fix: none in the file. If ordinary text is affected, llama.cpp needs a new pre-tokenizer.
    """
    models = (comparison.reference, comparison.repaired)
    if comparison.same_library or not any(
        m.traits.has_fixed_pipelines and m.pipeline.algorithm == "bpe" for m in models
    ):
        return
    options = comparison.repaired.pipeline.rest
    if isinstance(options, dict) and not _MERGE_OPTIONS.isdisjoint(options):
        return
    if shown := comparison.differing():
        yield Fault(
            f"{len(shown):,} of {count(comparison.probe_count, 'probe')} get other ids: "
            "no pre-tokenizer of llama.cpp splits text exactly as the other side does",
            comparison.candidate.locate("splitter"),
            "warning",
            "runtime",
            help="measure the effect on your own text with --corpus",
            subjects=["approximated split"],
            probes=shown,
            workaround=lambda _: (),
        )
