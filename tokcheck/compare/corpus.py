"""Measures how far two tokenizers disagree on a user's own text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tokcheck.compare.comparison import lined_up
from tokcheck.compare.corpus_chats import served_ids
from tokcheck.compare.probes.counterexamples import encoding
from tokcheck.compare.probes.from_tokens import is_text
from tokcheck.model.artifact import Artifact
from tokcheck.readers.corpus import Document
from tokcheck.runtimes.child.jobs import batches, in_parallel
from tokcheck.runtimes.registry import resolve, with_real_engine
from tokcheck.runtimes.runtime import Model

Divergence = tuple[tuple[int, ...], tuple[int, ...]]
# In characters. It keeps a batch of short chats within the time that a template is allowed.
_CHAT_COST = 4000
_FURTHEST_RESYNC = 40
_CONTEXT_TOKENS = 3
# Rarer divergences are forgotten, which keeps memory constant and can only lower a count.
_REMEMBERED = 4000
_SHOWN, _PROBED = 5, 200


@dataclass
class Tally:
    totals: Counter[str] = field(default_factory=Counter)
    divergences: Counter[Divergence] = field(default_factory=Counter)
    contexts: dict[Divergence, str] = field(default_factory=dict)

    def add(self, other: Tally) -> None:
        self.totals.update(other.totals)
        self.divergences.update(other.divergences)
        self.contexts = other.contexts | self.contexts
        if len(self.divergences) > 2 * _REMEMBERED:
            self.divergences = Counter(dict(self.divergences.most_common(_REMEMBERED)))
            self.contexts = {key: self.contexts[key] for key in self.divergences}

    def probes(self) -> list[str]:
        """Excerpts that show the commonest divergences, to be used as probes."""
        return [text for key, _ in self.divergences.most_common(_PROBED) if is_text(text := self.contexts[key])]

    def summary(self, reference: Model, candidate: Model) -> dict[str, Any]:
        reference, candidate = lined_up(reference, candidate)
        names = ("documents", "documents_differing", "reference_tokens", "candidate_tokens", "tokens_differing")
        commonest = [
            {"count": times, "reference": encoding(reference, list(one)), "candidate": encoding(candidate, list(other))}
            for (one, other), times in self.divergences.most_common(_SHOWN)
        ]
        return {
            **{name: self.totals[name] for name in (*names, "chats_rendered", "chats_not_rendered")},
            "commonest": commonest,
        }


class Measurer:
    def __init__(self, reference: Model, candidate: Model) -> None:
        self._reference, self._candidate = lined_up(reference, candidate)

    def measure(self, documents: Sequence[Document]) -> Tally:
        models = (self._reference, self._candidate)
        chats = [served_ids(model, documents) for model in models]
        # A conversation that one side cannot render is measured as plain text.
        rendered = chats[0].keys() & chats[1].keys()
        plain = [it.text for place, it in enumerate(documents) if place not in rendered]
        sides = [(ids or [] for ids in model.encoder.encode_many(plain, False)) for model in models]
        tally = Tally(Counter(documents=len(documents), chats_rendered=len(rendered)))
        tally.totals["chats_not_rendered"] = sum(bool(it.chats) for it in documents) - len(rendered)
        for place, (text, _) in enumerate(documents):
            one, other = [side[place] for side in chats] if place in rendered else list(map(next, sides))
            tally.totals.update(
                reference_tokens=len(one), candidate_tokens=len(other), documents_differing=one != other
            )
            for left, right in _differing_ranges(one, other) if one != other else ():
                tally.totals["tokens_differing"] += len(left)
                key = (
                    tuple(one[left.start : left.stop][:_FURTHEST_RESYNC]),
                    tuple(other[right.start : right.stop][:_FURTHEST_RESYNC]),
                )
                tally.divergences[key] += 1
                if key not in tally.contexts:
                    tally.contexts[key] = self._excerpt(text, one, left)
        return tally

    def _excerpt(self, text: str, ids: list[int], stretch: range) -> str:
        around = ids[max(stretch.start - _CONTEXT_TOKENS, 0) : stretch.stop + _CONTEXT_TOKENS]
        seen = self._reference.surface(around).encode("utf-8", "surrogateescape").decode("utf-8", "ignore")
        # What the reference saw has been normalized, so it may no longer show the difference.
        return seen if seen in text and len(text) > 200 else text[:2000]


def measurer_in_child(reference: Artifact, candidate: Artifact, engines: Collection[str]) -> Measurer:
    return Measurer(with_real_engine(resolve(reference), engines), with_real_engine(resolve(candidate), engines))


def measure(
    reference: Model, candidate: Model, documents: Iterable[Document], jobs: int, engines: Collection[str]
) -> Tally:
    total, work = Tally(), batches(documents, lambda it: len(it.text) + _CHAT_COST * len(it.chats))
    if jobs == 1:
        tallies: Iterable[Tally] = map(Measurer(reference, candidate).measure, work)
    else:
        recipe = (f"{__name__}:measurer_in_child", reference.artifact, candidate.artifact, engines)
        tallies = in_parallel(jobs, recipe, "measure", work)
    for tally in tallies:
        total.add(tally)
    return total


def _differing_ranges(one: list[int], other: list[int]) -> Iterator[tuple[range, range]]:
    """The ranges in which two lists of ids differ. Each ends at the nearest token on which they agree again."""
    i = j = 0
    while i < len(one) or j < len(other):
        if one[i : i + 1] == other[j : j + 1]:
            i, j = i + 1, j + 1
            continue
        skips = ((left, total - left) for total in range(1, _FURTHEST_RESYNC) for left in range(total + 1))
        meetings = (
            skip for skip in skips if one[i + skip[0] : i + skip[0] + 1] == other[j + skip[1] : j + skip[1] + 1]
        )
        left, right = next(meetings, (_FURTHEST_RESYNC // 2,) * 2)
        ends = min(i + left, len(one)), min(j + right, len(other))
        yield range(i, ends[0]), range(j, ends[1])
        i, j = ends
