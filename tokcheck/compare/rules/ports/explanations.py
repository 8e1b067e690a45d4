"""What each cause means, and what to change, for someone who is writing a tokenizer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tokcheck.compare.probes.from_pipeline import steps_of
from tokcheck.compare.rules.ports.causes import PortCause, PortCauses
from tokcheck.model.display import listing, quote
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.runtime import Model

_LONGEST_PATTERN = 400
_PREFIXES = {
    "never": "put no space before a text: the reference adds none",
    "first": "put a space before the start of the text unless it has one, and none after a special token",
    "always": "put a space before the text, and after each special token, unless one is there",
    "fragment": "put a space before the text, and after each special token, even if one is there",
}
_BYTES = {
    Spelling.BYTE_LEVEL: "encode each piece as UTF-8, and map each of the 256 bytes to its character before merging",
    Spelling.METASPACE: "go by code points, and write a character that has no token as its UTF-8 bytes, like `<0xE2>`",
}
_ORDERS = {
    "bpe": "merge the pair that comes first in the list of merges, wherever it is in the word; then repeat",
    "spm": "merge the pair whose result has the best score or the lowest rank, and the leftmost on a tie; then repeat",
    "unigram": "choose the pieces whose scores have the highest sum, and not the longest piece",
    "wordpiece": "take the longest piece from the left, and the unknown token for a word that cannot be finished",
}


class Explanation(NamedTuple):
    message: str
    help: str
    notes: Sequence[str] = ()


def explain(cause: PortCause, reference: Model, causes: PortCauses, texts: Sequence[str]) -> Explanation:
    """`texts` are the probes that show the cause, the shortest first."""
    return _EXPLAINERS[cause](reference, causes, texts)


def _vocabulary(reference: Model, causes: PortCauses, texts: Sequence[str]) -> Explanation:
    return Explanation(
        "the ids are not those of the reference's vocabulary",
        f"load the reference's own table: it has {len(reference.vocab):,} tokens, and the first has the id 0",
    )


def _prefix(reference: Model, causes: PortCauses, texts: Sequence[str]) -> Explanation:
    what = {
        True: "a space is put before the text, and the reference adds none",
        False: "no space is put before the text, and the reference adds one",
        None: "a space is added in other places than by the reference",
    }
    return Explanation(
        f"the space prefix differs: {what[causes.adds_prefix]}", _PREFIXES[reference.pipeline.prefix_scheme]
    )


def _special_tokens(reference: Model, causes: PortCauses, texts: Sequence[str]) -> Explanation:
    met = {i for text in texts for i in reference.encode(text) or ()}.intersection(reference.whole_ids)
    alone = {i: reference.vocab.meaning(i) for i in sorted(met)}
    split = [
        i for i, text in alone.items() if i in (reference.encode(text) or ()) and i not in (causes.ids_of(text) or ())
    ]
    if split:
        return Explanation(
            f"special tokens are split into pieces: {listing(map(reference.describe, split), 3)}",
            "cut the special and added tokens out of the text first, and encode only what lies between them",
        )
    return Explanation(
        "special tokens are found in other places than by the reference",
        "take the leftmost, then the longest; follow each one's `lstrip`, `rstrip`, `single_word` and `normalized`",
    )


def _normalizer(reference: Model, causes: PortCauses, texts: Sequence[str]) -> Explanation:
    names = [step.name for step in steps_of(reference) if step.stage == "normalizer"]
    if not names:
        return Explanation("the text is normalized, and the reference has no normalizer", "encode the text as it is")
    return Explanation(
        "the reference's normalizer is missing, or acts differently",
        f"rewrite the text before splitting it, as the reference does: {', then '.join(names)}",
    )


def _bytes(reference: Model, causes: PortCauses, texts: Sequence[str]) -> Explanation:
    vocab = reference.vocab
    has_bytes = vocab.spelling is Spelling.BYTE_LEVEL or Kind.BYTE in vocab.kinds
    advice = _BYTES.get(vocab.spelling) if has_bytes else None
    return Explanation(
        "bytes are mishandled: characters beyond printable ASCII are lost, or get other tokens",
        advice or "go by code points, and give the unknown token only where the reference has no piece",
    )


def _split_pattern(reference: Model, causes: PortCauses, texts: Sequence[str]) -> Explanation:
    splitters = (step for step in steps_of(reference) if step.stage == "splitter")
    names = [quote(step.pattern, _LONGEST_PATTERN) if step.pattern else step.name for step in splitters]
    message = "another split pattern is used: the text is cut into other words before merging"
    if not names:
        return Explanation(message, "do not split the text: the reference merges across all of it")
    return Explanation(
        message,
        "split as the reference does, and keep what no pattern matches; regex engines differ on `\\s` and `\\d`",
        [f"the reference splits by {name}" for name in names],
    )


def _merge_order(reference: Model, causes: PortCauses, texts: Sequence[str]) -> Explanation:
    algorithm, advice = reference.pipeline.algorithm, _ORDERS.get(reference.pipeline.algorithm, "")
    if reference.pipeline.ignore_merges:
        advice = f"take a word whole if it is a token; otherwise {advice}"
    how = "merges are applied in the wrong order" if algorithm in ("bpe", "spm") else "pieces are chosen in another way"
    return Explanation(f"{how}: the same word is made of other tokens", advice)


def _exception(reference: Model, causes: PortCauses, texts: Sequence[str]) -> Explanation:
    return Explanation("it raises an exception on a text that the reference encodes", "run it on the text of the proof")


def _unknown(reference: Model, causes: PortCauses, texts: Sequence[str]) -> Explanation:
    wanted, seen = map(quote, causes.spelled(texts[0]))
    return Explanation(
        f"the text is changed on the way: the ids of {quote(texts[0])} spell {seen}, and the reference's {wanted}",
        "print the text after each step, for the text of the proof",
    )


_EXPLAINERS: dict[PortCause, Callable[[Model, PortCauses, Sequence[str]], Explanation]] = {
    PortCause.VOCABULARY: _vocabulary,
    PortCause.PREFIX: _prefix,
    PortCause.SPECIAL_TOKENS: _special_tokens,
    PortCause.NORMALIZER: _normalizer,
    PortCause.BYTES: _bytes,
    PortCause.SPLIT_PATTERN: _split_pattern,
    PortCause.MERGE_ORDER: _merge_order,
    PortCause.EXCEPTION: _exception,
    PortCause.UNKNOWN: _unknown,
}
