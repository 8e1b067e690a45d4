"""Finds the `pre` name under which llama.cpp splits text as a reference does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.compare.probes.from_tokens import shape_probes, unmerged_words
from tokcheck.knowledge.families import family_of
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS
from tokcheck.model import gguf as keys
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import listing
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import Field, GgufType, Header
from tokcheck.model.memo import memoized
from tokcheck.runtimes.llamacpp.runtime import BatchEncoder, merge_table, relabelled
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Ids, Model

_BATCH = 32


class Fit(NamedTuple):
    names: tuple[str, ...]  # the names that fail the fewest probes, the preferred one first
    failures: tuple[str, ...]  # the probes that even they get wrong
    probes: int

    @property
    def as_good(self) -> str:
        """The end of a message, naming the other names that do as well as the first."""
        return f"; {listing(self.names[1:], 3)} would do as well" if self.names[1:] else ""


@memoized
def _shapes(reference: Model) -> list[str]:
    return shape_probes(reference.vocab, reference.pipeline.patterns)


@memoized
def _reaches_splitter(reference: Model) -> dict[str, bool]:
    return {}


def splitting_probes(reference: Model, texts: Sequence[str], whole_words: Sequence[str] = ()) -> list[str]:
    """Of these texts and more made from the tokens, those with no whole token and nothing to normalize."""
    texts = list(dict.fromkeys([*texts, *_shapes(reference), *whole_words]))
    is_plain = _reaches_splitter(reference)
    new, whole = [text for text in texts if text not in is_plain], set(reference.whole_ids)
    for text, ids in zip(new, reference.encode_many(new), strict=True):
        is_plain[text] = bool(ids and whole.isdisjoint(ids) and reference.surface(ids) == text)
    return list(filter(is_plain.__getitem__, texts))


def whole_word_probes(reference: Model, gguf: Model | None = None) -> list[str]:
    """The reference's `unmerged_words`. If `gguf` has the same merges, its table of ranks is reused."""

    def search() -> list[str]:
        has_same_merges = gguf is not None and gguf.vocab.merges == reference.vocab.merges
        return unmerged_words(reference.vocab, merge_table(gguf) if gguf and has_same_merges else None)

    return reference.memo.get(whole_word_probes, search)


def best_fit(
    reference: Model, gguf: Model, texts: Sequence[str], every_name: bool = True, most_failures: int | None = None
) -> Fit | None:
    """Tries each `pre` name on the tables of `gguf`. Unless `every_name` is set, it stops at the first exact one.

    A name is given up once it has more than `most_failures`.
    """
    relabel = relabelled(gguf)
    # The last texts are the whole words, which rule out the most names.
    cases = list(zip(texts, reference.encode_many(texts), strict=True))[::-1]
    results: dict[object, list[str] | None] = {}
    fewest = len(cases) if most_failures is None else most_failures
    # A wrong name can also bring the wrong spelling.
    spellings = (reference.vocab.spelling, gguf.vocab.spelling)
    preferred = _preferred_names(reference)
    names = [name for name in _by_preference(preferred) if PRE_TOKENIZERS[name].spelling in spellings]
    # The likely names go first, since any other is given up as soon as it has failed more probes than the best so far.
    likely = {*preferred, gguf.pipeline.pre} - {"default"}
    for name in sorted(names, key=lambda name: name not in likely):
        if (behaviour := PRE_TOKENIZERS[name].behaviour) in results:
            continue
        try:
            results[behaviour] = failures = _failures(relabel(name), cases, fewest)
        except UnsupportedError:
            results[behaviour] = failures = None
        fewest = fewest if failures is None else len(failures)
        if failures == [] and not every_name:
            break
    outcomes = {name: results.get(PRE_TOKENIZERS[name].behaviour) for name in names}
    best = {name: failures for name, failures in outcomes.items() if failures is not None and len(failures) == fewest}
    return Fit(tuple(best), tuple(next(iter(best.values()))), len(cases)) if best else None


def _preferred_names(reference: Model) -> list[str]:
    """The reference's own name, then its family's."""
    family = family_of(reference.vocab)
    return [name for name in (reference.pipeline.pre, family and family.pre) if name and name in PRE_TOKENIZERS]


def _by_preference(preferred: Sequence[str]) -> list[str]:
    """Every name: the preferred ones, then the oldest."""
    return [name for name in dict.fromkeys([*preferred, *PRE_TOKENIZERS]) if name and name != "default"] + ["default"]


def _failures(engine: BatchEncoder, cases: list[tuple[str, Ids]], most: int) -> list[str] | None:
    """The texts that get other ids, or None if there are more than `most`.

    Failed cases move to the front of `cases`, so that the next wrong name is ruled out sooner.
    """
    failed = []
    for start in range(0, len(cases), _BATCH):
        batch = cases[start : start + _BATCH]
        found = engine.encode_many([text for text, _ in batch], False)
        failed += [start + place for place, (_, expected) in enumerate(batch) if found[place] != expected]
        if len(failed) > most:
            break
    texts = [cases[place][0] for place in failed]
    for front, place in enumerate(failed):
        cases[front], cases[place] = cases[place], cases[front]
    return texts if len(texts) <= most else None


def as_gguf(model: Model, pre: str = "default") -> Model:
    """A GGUF in memory with only the model's tokens and merges, as a converter would write them."""
    vocab = model.vocab
    metadata = {
        keys.MODEL_KEY: Field(GgufType.STRING, "gpt2"),
        keys.PRE_KEY: Field(GgufType.STRING, pre),
        keys.TOKENS_KEY: Field(GgufType.ARRAY, vocab.texts, GgufType.STRING),
        keys.TYPES_KEY: Field(GgufType.ARRAY, list(vocab.kinds), GgufType.INT32),
        keys.MERGES_KEY: Field(GgufType.ARRAY, vocab.merges or [], GgufType.STRING),
    }
    return resolve(Artifact(model.path, Format.GGUF, Header(3, metadata)))


def fit_for(model: Model) -> Fit | None:
    """The `pre` names that suit this model as a GGUF. Raises `EncodeError` if its tokenizer does not load."""

    def search() -> Fit | None:
        texts = splitting_probes(model, built_in_probes(), whole_word_probes(model))
        gguf = as_gguf(model)
        # llama.cpp cuts these out by name, whatever the `pre`.
        by_name = [gguf.text_of(i) for i in set(gguf.whole_ids) - set(model.whole_ids)]
        texts = [text for text in texts if not any(name in text for name in by_name)]
        return best_fit(model, gguf, texts) if texts else None

    # Kept with the tokenizer file, so that an edit of a folder's configs does not repeat the search.
    return model.artifact.main.memo.get(fit_for, search)
