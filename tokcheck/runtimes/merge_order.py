"""Converts between the two ways to state the order of merging: a list of merges, and a score for each token."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from tokcheck.model.memo import memoized
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes.merging import merged_texts
from tokcheck.runtimes.runtime import Model

NEVER_MERGED = -1e9


@memoized
def stated_scores(model: Model) -> Sequence[float] | None:
    """The model's scores, or those of a tokenizer.model that lies beside its tokenizer.json and has its tokens."""
    vocab = model.vocab
    if vocab.scores is not None:
        return vocab.scores
    for part in model.artifact.parts.values():
        other = part.vocab
        if other and other.scores is not None and len(other) <= len(vocab) and _same_ordinary_tokens(vocab, other):
            return [*other.scores, *[0.0] * (len(vocab) - len(other))]
    return None


def _same_ordinary_tokens(vocab: Vocab, other: Vocab) -> bool:
    if vocab.texts[: len(other)] == other.texts:
        return Kind.NORMAL not in vocab.kinds[len(other) :]
    return all(a == b or kind != Kind.NORMAL for a, b, kind in zip(vocab.texts, other.texts, vocab.kinds, strict=False))


def reference_scores(model: Model) -> Sequence[float] | None:
    return stated_scores(model) or (scores_from_merges(model.vocab) if model.vocab.merges else None)


def products(vocab: Vocab, merges: Sequence[str]) -> list[int]:
    """The id that each merge makes, once each, in order."""
    made = dict.fromkeys(map(vocab.index.get, merged_texts(merges)))
    return [token_id for token_id in made if token_id is not None]


def scores_from_merges(vocab: Vocab) -> list[float]:
    scores = [NEVER_MERGED] * len(vocab)
    for rank, token_id in enumerate(products(vocab, vocab.merges or ())):
        scores[token_id] = -float(rank)
    return scores


def merges_from_scores(vocab: Vocab, scores: Sequence[float], longest_first: bool = False) -> list[str]:
    """Every way to make each token from two others, the best-scored token first.

    Among equal scores SentencePiece merges from the left, which grows one token as far as it goes. `longest_first`
    orders those merges so that a list does the same: a run of spaces, for one, before a space and a letter.
    """
    index = vocab.index
    merges: list[tuple[float, int, int, bool, str]] = []
    for token_id in sorted(vocab.ids_of(Kind.NORMAL, Kind.USER_DEFINED), key=lambda i: -scores[i]):
        text = vocab.texts[token_id]
        halves = [
            (text[:cut], text[cut:]) for cut in range(1, len(text)) if text[:cut] in index and text[cut:] in index
        ]
        if " " not in text:
            halves.sort(key=lambda pair: (index[pair[0]], index[pair[1]]))
            score = -scores[token_id]
            merges += ((score, -len(left), -len(right), left != right, f"{left} {right}") for left, right in halves)
    return [merge[-1] for merge in (sorted(merges) if longest_first else merges)]


def out_of_order(order: Sequence[int], scores: Sequence[float]) -> list[int]:
    """Tokens whose score does not fall below that of the token merged before them."""
    found = []
    for earlier, later in pairwise(order):
        if later < len(scores) > earlier and not scores[later] < scores[earlier]:
            found += [earlier, later]
    return list(dict.fromkeys(found))
