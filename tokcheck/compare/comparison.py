"""What the pair rules share: both sides, their alignment, the probes and the repairs so far."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from tokcheck.compare import needs
from tokcheck.compare.alignment import Alignment
from tokcheck.compare.probes.for_pair import probes_for
from tokcheck.compare.probes.for_server import condensed, most_probes
from tokcheck.compare.rule import UncheckedError
from tokcheck.editing.apply import apply
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.model.memo import Memo
from tokcheck.model.run import Run
from tokcheck.runtimes.runtime import Model


def lined_up(reference: Model, candidate: Model) -> tuple[Model, Model]:
    """At most one side is adjusted to the other, and the candidate is asked first."""
    adjusted = candidate.runtime.lined_up(candidate, reference)
    if adjusted is not candidate:
        return reference, adjusted
    return reference.runtime.lined_up(reference, candidate), candidate


class Comparison:
    def __init__(self, reference: Model, candidate: Model, run: Run) -> None:
        reference, candidate = lined_up(reference, candidate)
        self.reference, self.candidate = reference, candidate
        adapter = candidate.artifact.adapter
        self.is_ancestor = run.is_ancestor or bool(adapter and adapter.base is reference.artifact)
        self.run, self.memo = run, Memo()
        # The candidate with the edits of every finding so far. What still differs has another cause.
        self.repaired = candidate
        # The tokens of findings that could not be repaired. A probe that holds one no longer counts as differing.
        self.explained_ids: set[int] = set()
        self.probe_count = 0
        # A finding about the files accounts for what `--run` measured.
        self.has_explained_outputs = False
        self._attempts: list[tuple[Model, Sequence[Edit], Model | None]] = []
        self._probes: list[str] | None = None

    @cached_property
    def alignment(self) -> Alignment:
        return Alignment(self.reference, self.candidate)

    @property
    def probes(self) -> list[str]:
        if self._probes is None:
            self._probes = probes_for(self.reference, self.candidate, self.alignment)
            if most := most_probes(self.reference, self.candidate):
                self._probes = condensed(self._probes, most)
            self.probe_count = len(self._probes)
        return self._probes

    def add_probes(self, texts: list[str]) -> list[str]:
        before = len(self.probes)
        self._probes = list(dict.fromkeys([*self.probes, *texts]))
        self.probe_count += len(self._probes) - before
        return texts

    def surfaces(self, text: str, edited: Model | None = None) -> tuple[str, str]:
        """The text as each side hands it to the model, after normalizing and prefixing."""
        expected, found = (side.surface(side.encode(text) or ()) for side in (self.reference, edited or self.repaired))
        return expected, found

    def surfaces_differ(self, text: str, edited: Model | None = None) -> bool:
        return len(set(self.surfaces(text, edited))) > 1

    @property
    def sides(self) -> needs.Sides:
        return {needs.REFERENCE: self.reference, needs.CANDIDATE: self.repaired}

    @property
    def can_encode(self) -> bool:
        return needs.encoder(self.sides) is None

    @property
    def same_library(self) -> bool:
        return self.reference.runtime.library == self.candidate.runtime.library

    def attempt(self, edits: Sequence[Edit]) -> Model | None:
        """The repaired candidate with these edits too, or None if its format cannot hold them."""
        for base, tried, result in self._attempts:
            if base is self.repaired and tried is edits:
                return result
        try:
            result = apply(self.repaired, edits)
        except EditError:
            result = None
        self._attempts = [*self._attempts[-1:], (self.repaired, edits, result)]
        return result

    def differing(self, texts: Sequence[str] | None = None, model: Model | None = None) -> list[str]:
        """The texts (by default, the probes) on which the repaired candidate still departs from the reference."""
        if unmet := needs.encoder(self.sides):
            raise UncheckedError(unmet.reason)
        texts = self.probes if texts is None else texts
        results = zip(
            texts, self.reference.encode_many(texts), (model or self.repaired).encode_many(texts), strict=True
        )
        return [
            text
            for text, expected, found in results
            if expected != found and self.explained_ids.isdisjoint([*(expected or ()), *(found or ())])
        ]

    def mends(self, edits: Sequence[Edit], texts: Sequence[str]) -> bool:
        """Whether the edits make one of these texts agree, and spoil no more probes than they mend."""
        edited = self.attempt(edits)
        if edited is None or edited.encode_error or len(self.differing(texts, edited)) >= len(self.differing(texts)):
            return False
        return len(self.differing(None, edited)) <= len(self.differing())

    def work_around(self, workaround: Callable[[str], Iterable[str]]) -> None:
        failing = set(self.differing())
        rewritten = (new for text in self.probes for new in (workaround(text) if text in failing else (text,)))
        self._probes = list(dict.fromkeys(filter(None, rewritten)))
