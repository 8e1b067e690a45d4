"""The order in which pieces are joined."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.from_tokens import merge_probes, rival_probes, spread, token_probes
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.files.loading import unknown_algorithm
from tokcheck.compare.rules.llamacpp.rewrites import replacing_tokenizer
from tokcheck.model.display import count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.memo import memoized
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind
from tokcheck.runtimes import merge_order
from tokcheck.runtimes.runtime import Model

_PROBED_ALONE = 1500
_PROBED_WITH_RIVALS = 40
_MERGING = {"bpe", "spm"}


def _probes(comparison: Comparison, ids: Sequence[int]) -> list[str]:
    """The usual probes, and more that aim at these tokens. `ids` must list the likeliest to differ first."""
    vocab = comparison.reference.vocab
    likeliest = [*ids[: _PROBED_WITH_RIVALS // 2], *spread(ids, _PROBED_WITH_RIVALS // 2)]
    targeted = [*token_probes(vocab, spread(ids, _PROBED_ALONE)), *rival_probes(vocab, dict.fromkeys(likeliest))]
    return [*comparison.probes, *targeted]


def _expected_merges(comparison: Comparison) -> Sequence[str] | None:
    reference, candidate = comparison.reference, comparison.repaired
    if candidate.pipeline.algorithm != "bpe" or reference.pipeline.algorithm not in _MERGING:
        return None
    if not comparison.alignment.same_spelling:
        return None
    if reference.pipeline.algorithm == "bpe" and reference.vocab.merges is not None:
        return reference.vocab.merges
    return _merges_by_score(reference)


@memoized
def _merges_by_score(model: Model) -> list[str] | None:
    scores = model.vocab.scores
    return None if scores is None else merge_order.merges_from_scores(model.vocab, scores)


@rule(Stage.TYPES, reads=["types", "tokens"], effect="encodes", fix="sometimes", uses=["files", "pipeline"])
def algorithm_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The same tokens are run by another algorithm.

    Harm: words are cut in other places, or the spaces are spelled wrongly.
    Example: a Unigram tokenizer.model converted with `tokenizer.ggml.model = llama`, which merges by score.
    Fix: name the reference's algorithm (safe). Where that is not enough, a GGUF's whole tokenizer is replaced.
    """
    reference, candidate = comparison.reference, comparison.repaired
    expected, found = reference.pipeline.algorithm, candidate.pipeline.algorithm
    relabelled = comparison.alignment.same_spelling and reference.vocab.spelling is not candidate.vocab.spelling
    is_mislabelled = relabelled and expected == found == "bpe" and candidate.traits.has_fixed_pipelines
    spellings = reference.vocab.spelling, candidate.vocab.spelling
    if expected != found and (relabelled or {expected, found} != _MERGING):
        # Outside tokenizer.json, a vocabulary that writes spaces as `▁` is merged by score.
        by_score = expected == "bpe" and reference.vocab.spelling is Spelling.METASPACE and not comparison.same_library
        is_byte_level = relabelled and reference.vocab.spelling is Spelling.BYTE_LEVEL
        label = "; for byte-level BPE, the tokenizer model should be `gpt2`"
        yield Fault(
            f"words can be cut differently: the tokenizer runs as {found}, and the reference as {expected}"
            + label * (is_byte_level and candidate.traits.has_fixed_pipelines),
            candidate.locate("algorithm"),
            help="name the reference's algorithm with `tokcheck fix FILE --from SOURCE`",
            evidence={"reference": expected, "candidate": found},
            subjects=["algorithm"],
            edits=[Edit("algorithm", "spm" if by_score else expected)],
            rewrite=replacing_tokenizer(comparison),
            probes=comparison.probes,
            unproven="note",
            workaround=lambda _: (),
            unknown_name=unknown_algorithm(candidate) or unknown_algorithm(reference),
        )
    elif is_mislabelled and candidate.vocab.scores:
        yield Fault(
            "spaces will be encoded wrongly: a SentencePiece vocabulary is labelled as byte-level BPE",
            candidate.locate("algorithm"),
            help="set the tokenizer model to `llama`",
            subjects=["algorithm"],
            edits=[Edit("algorithm", "spm")],
            rewrite=replacing_tokenizer(comparison),
            probes=comparison.probes,
        )
    elif is_mislabelled and spellings == (Spelling.METASPACE, Spelling.BYTE_LEVEL):
        yield Fault(
            "spaces can be encoded wrongly: a SentencePiece vocabulary without scores is labelled as byte-level BPE",
            candidate.locate("algorithm"),
            help="replace the tokenizer with `tokcheck fix FILE --from SOURCE`",
            subjects=["algorithm"],
            rewrite=replacing_tokenizer(comparison),
            probes=comparison.probes,
            unproven="note",
            workaround=lambda _: (),
        )


@rule(Stage.TYPES, reads=["types", "tokens"], effect="encodes", fix="always", uses=["pipeline"])
def merges_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """Merges are missing, cut short or added.

    Harm: words fall into more pieces than in training. With no merges key, llama.cpp does not load the file.
    Example: merges saved as pairs and dropped by a converter that expected strings.
    Fix: copy the reference's merges (safe).
    """
    expected, candidate = _expected_merges(comparison), comparison.repaired
    found = candidate.vocab.merges or ()
    if expected is None or expected == found:
        return
    expected_set, found_set = set(expected), set(found)
    lost = [merge for merge in expected if merge not in found_set]
    added = [merge for merge in found if merge not in expected_set]
    if not lost and not added:
        return
    ids = merge_order.products(comparison.reference.vocab, [*lost, *added])
    changes = [f"{count(merges, 'merge')} {verb}" for merges, verb in ((lost, "lost"), (added, "added")) if merges]
    yield Fault(
        f"words can be cut differently: {' and '.join(changes)} ({listing(map(quote, lost or added), 3)})",
        candidate.locate("merges"),
        help="copy the reference's merges",
        notes=[f"{len(found):,} merges here, {len(expected):,} in the reference"],
        evidence={"lost": len(lost), "added": len(added), "samples": {"lost": lost[:4], "added": added[:4]}},
        subjects=[*ids, "merges"],
        edits=[Edit("merges", expected)],
        probes=[*_probes(comparison, ids), *merge_probes(candidate.vocab, spread(added, _PROBED_ALONE))],
        # Merges that we derived from scores may rightly hold more or fewer than a converter's.
        unproven="warning" if expected is comparison.reference.vocab.merges and lost else "note",
    )


@rule(Stage.TYPES, reads=["types", "tokens"], effect="encodes", fix="always", uses=["files", "pipeline"])
def merges_reordered(comparison: Comparison) -> Iterator[Fault]:
    """The same merges are in another order.

    Harm: an earlier merge wins, so words can be cut in other places. Healthy files differ in thousands of positions
    without effect, so this is an error only with a counterexample.
    Example: merges sorted alphabetically by a script.
    Fix: copy the reference's merges (safe).
    """
    expected, candidate = _expected_merges(comparison), comparison.repaired
    found = candidate.vocab.merges or ()
    if expected is None or expected == found:
        return
    ranks = {merge: rank for rank, merge in enumerate(dict.fromkeys(found))}
    shared = [merge for merge in dict.fromkeys(expected) if merge in ranks]
    places = {merge: place for place, merge in enumerate(sorted(shared, key=ranks.__getitem__))}
    distances = {merge: abs(places[merge] - place) for place, merge in enumerate(shared) if places[merge] != place}
    if distances:
        furthest = sorted(distances, key=distances.__getitem__, reverse=True)
        yield Fault(
            f"words can be cut differently: {count(distances, 'merge')} changed places "
            f"({listing(map(quote, furthest[:3]))})",
            candidate.locate("merges"),
            help="copy the reference's merges",
            evidence={"count": len(distances), "samples": furthest[:4]},
            subjects=["merges"],
            edits=[Edit("merges", expected)],
            probes=_probes(comparison, merge_order.products(comparison.reference.vocab, furthest)),
            unproven="note",
        )


@rule(Stage.TYPES, reads=["types", "tokens"], effect="encodes", fix="always", uses=["pipeline"])
def scores_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """Token scores are flattened or changed.

    Harm: SentencePiece tokenizers choose between pieces by score, so words are cut in other places. An error only with
    a counterexample: converters overwrite the scores of added tokens, harmlessly.
    Example: every score is -1000, because the folder had no tokenizer.model when it was converted.
    Fix: copy the reference's scores, or derive them from its merges (safe).
    """
    reference, candidate = comparison.reference, comparison.repaired
    expected = merge_order.reference_scores(reference) if candidate.pipeline.algorithm in ("spm", "unigram") else None
    found = candidate.vocab.scores or [0.0] * len(candidate.vocab)
    size = min(len(found), len(expected or ()))
    if expected is None or expected[:size] == found[:size]:
        return
    kinds = candidate.vocab.kinds
    if merge_order.stated_scores(reference) is None:
        order = [i for i in merge_order.products(reference.vocab, reference.vocab.merges or ()) if i < size]
        changed = merge_order.out_of_order([i for i in order if kinds[i] == Kind.NORMAL], found)
    else:
        changed = [i for i in range(size) if expected[i] != found[i] and kinds[i] == Kind.NORMAL]
        changed = [i for i in changed if not abs(expected[i] - found[i]) <= 1e-6 * abs(expected[i])]
        changed.sort(key=lambda i: -abs(expected[i] - found[i]))
    if not changed:
        return
    is_flat = len({found[i] for i in candidate.vocab.ids_of(Kind.NORMAL)}) == 1
    restored = [expected[i] if i < size and kinds[i] == Kind.NORMAL else score for i, score in enumerate(found)]
    cause = f"every token has the score {found[changed[0]]:g}" if is_flat else f"{count(changed, 'score')} changed"
    yield Fault(
        f"words can be cut differently: {cause}",
        candidate.locate("scores"),
        help="restore the reference's scores",
        notes=[
            f"{candidate.describe(i)} scores {found[i]:g} here, {expected[i]:g} in the reference" for i in changed[:3]
        ],
        evidence={"count": len(changed), "flattened": is_flat},
        subjects=[*changed, "scores"],
        edits=[Edit("scores", restored)],
        probes=_probes(comparison, changed),
        unproven="note",
    )
