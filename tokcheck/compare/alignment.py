"""Lines two token tables up, and sorts the ids that differ by cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import compress, count, groupby
from operator import ne

from tokcheck.knowledge.converter import DROPPED_BY_DESIGN
from tokcheck.model.spelling import UNREACHABLE, Spelling, same_bracketed_name, spell
from tokcheck.model.vocab import SPECIAL_KINDS, WHOLE_KINDS, Kind
from tokcheck.runtimes.runtime import Model

_SPACE_MARKS = str.maketrans({"▁": " ", "Ġ": " ", UNREACHABLE: None})
_SHORTEST_SHIFTED_RUN = 8
_KEPT_BY_A_SHIFT = 0.85
_SAMPLED = 4000


class Cause(Enum):
    SHIFTED = auto()
    SPECIAL_MOVED = auto()
    VARIANTS_SWAPPED = auto()
    SWAPPED = auto()
    RESPELLED = auto()
    VARIANTS_MERGED = auto()
    SPECIAL_PLACEHOLDER = auto()
    SPECIAL_MISSING = auto()
    DUPLICATED = auto()
    RENAMED = auto()
    MISSING = auto()
    EXTRA = auto()
    HARMLESS = auto()
    UNSEEN = auto()  # one side may define the token in a part of its tokenizer that we cannot see


NO_FAULT = (Cause.HARMLESS, Cause.UNSEEN)


class Alignment:
    def __init__(self, reference: Model, candidate: Model) -> None:
        self._models = reference, candidate
        self.reference, self.candidate = left, right = reference.vocab, candidate.vocab
        self.common = min(len(left), len(right))
        stored = _unequal(left.texts, right.texts)
        # If the stored texts are nearly all equal, one side only declares the wrong spelling.
        self.same_spelling = left.spelling is right.spelling or len(stored) < self.common / 20
        unequal = stored if self.same_spelling else range(self.common)
        changed = [i for i in unequal if self._spelled[0][i] != self._spelled[1][i] and not self._is_alike(i)]
        self.differing = {*changed, *range(self.common, max(len(left), len(right)))}
        self.moved = self._find_moved()
        self.runs = _runs(self.moved)
        self.groups: dict[Cause, list[int]] = defaultdict(list)
        self.is_related = self._is_related(changed)
        if self.is_related:
            self._sort_by_cause()

    def shared_count(self) -> int:
        return self.common - sum(i < self.common for i in self.differing) + len(self.moved)

    @cached_property
    def _spelled(self) -> list[list[str]]:
        """Each side's tokens in the reference's spelling, so that most stored texts need no conversion."""
        spelling, columns = self.reference.spelling, []
        for vocab in (self.reference, self.candidate):
            keys = list(vocab.texts)
            is_as_stored = self.same_spelling or vocab is self.reference
            for i in vocab.ids_of(*WHOLE_KINDS, Kind.BYTE) if is_as_stored else range(len(vocab)):
                keys[i] = spell(vocab.meaning(i), spelling)
            columns.append(keys)
        return columns

    def _is_alike(self, i: int) -> bool:
        """Whether two unequal texts name the same token: both are padding, or BERT names in brackets."""
        left, right = self.reference.texts[i], self.candidate.texts[i]
        if left[-1:] not in "]" or right[-1:] not in "]":
            return False
        is_bert = "wordpiece" in (model.pipeline.algorithm for model in self._models)
        are_filler = self.reference.is_placeholder(i) and self.candidate.is_placeholder(i)
        return are_filler or (is_bert and same_bracketed_name(left, right))

    def _find_moved(self) -> dict[int, int]:
        """Where the candidate keeps each reference token that is not at its own id."""
        ids = sorted(self.differing)
        if not ids or ids[0] >= self.common:
            return {}
        left, right = self._spelled
        places = {right[i]: i for i in reversed(ids) if i < len(right)}
        found = ((i, places.get(left[i])) for i in ids if i < len(left))
        return {i: place for i, place in found if place is not None and not self.candidate.is_placeholder(place)}

    def _is_related(self, changed: list[int]) -> bool:
        if len(changed) <= self.common / 2:
            return True
        in_runs = sum(len(run) for run in self.runs if len(run) >= _SHORTEST_SHIFTED_RUN)
        # Vocabularies grown from a common stock, as Llama 3's and Qwen's are, also hold long runs in the same order.
        # A conversion that shifts the ids keeps nearly every token.
        if self.shared_count() < _KEPT_BY_A_SHIFT * max(len(self.reference), len(self.candidate)):
            in_runs = 0
        if len(changed) - in_runs <= self.common / 2:
            return True
        sample = changed[:: len(changed) // _SAMPLED + 1]
        respelled = sum(self._is_respelled(i) or self._is_variant(i) for i in sample) * len(changed) / len(sample)
        return len(changed) - in_runs - respelled <= self.common / 2

    def _sort_by_cause(self) -> None:
        left = self.reference
        remaining = set(self.differing)

        def claim(cause: Cause, ids: Iterable[int]) -> None:
            taken = remaining.intersection(ids)
            remaining.difference_update(taken)
            self.groups[cause] += taken

        targets = set(self.moved.values())
        for run in self.runs:
            places = range(self.moved[run[0]], self.moved[run[-1]] + 1)
            # The inserted or deleted tokens lie between a run's old and new place, unless it was exchanged.
            is_exchanged = abs(places.start - run.start) > len(run) and run.start in targets
            between = () if is_exchanged else range(min(run.start, places.start), max(run.stop, places.stop))
            claim(Cause.SHIFTED, [*run, *places, *between])
        tests: list[tuple[Cause, Callable[[int, int], bool]]] = [
            (Cause.SPECIAL_MOVED, lambda i, _: left.kinds[i] in WHOLE_KINDS),
            (Cause.VARIANTS_SWAPPED, lambda i, j: self.moved.get(j) == i and self._is_variant(i)),
            (Cause.SWAPPED, lambda i, j: not self._is_variant(j)),
        ]
        for cause, test in tests:
            claim(cause, [k for i, j in self.moved.items() if i in remaining and test(i, j) for k in (i, j)])
        if self.groups[Cause.SHIFTED]:
            claim(Cause.SHIFTED, [i for i in remaining if i >= self.common and self._cause(i) not in NO_FAULT])
        causes = {i: self._cause(i) for i in sorted(remaining)}
        cut_short = any(cause is Cause.MISSING for i, cause in causes.items() if i >= self.common)
        for i, cause in causes.items():
            is_part_of_cut = cut_short and i >= self.common and cause is Cause.SPECIAL_MISSING
            self.groups[Cause.MISSING if is_part_of_cut else cause].append(i)
        for ids in self.groups.values():
            ids.sort()

    def _cause(self, i: int) -> Cause:
        left, right = self.reference, self.candidate
        if self._is_harmless(i):
            return Cause.HARMLESS
        if any(_may_be_unseen(model, other, i) for model, other in (self._models, self._models[::-1])):
            return Cause.UNSEEN
        if i >= len(left) or left.is_placeholder(i):
            return Cause.EXTRA
        is_special = left.kinds[i] in WHOLE_KINDS
        if i >= len(right):
            return Cause.SPECIAL_MISSING if is_special else Cause.MISSING
        if right.is_placeholder(i):
            return Cause.SPECIAL_PLACEHOLDER if is_special else Cause.MISSING
        if self._is_respelled(i):
            return Cause.RESPELLED
        if self._is_variant(i):
            return Cause.VARIANTS_MERGED
        if is_special:
            return Cause.SPECIAL_MISSING
        original = left.index.get(right.texts[i]) if self.same_spelling else None
        return Cause.DUPLICATED if original is not None and original not in self.differing else Cause.RENAMED

    def _is_harmless(self, i: int) -> bool:
        for model, other in (self._models, self._models[::-1]):
            if not model.vocab.has(i):
                continue
            if other.side_tokens.get(i) == model.vocab.texts[i]:
                return True
            if not other.vocab.has(i):
                # A tokenizer.model alone cannot say what was added after its last piece.
                unknown = not other.parses_specials and model.vocab.kinds[i] in WHOLE_KINDS
                return unknown or model.vocab.is_placeholder(i) or self._has_no_row(model, i)
        return False

    def _has_no_row(self, model: Model, i: int) -> bool:
        rows = model.embedding_rows if model is self._models[0] else None
        return model.vocab.texts[i] in DROPPED_BY_DESIGN or (rows is not None and i >= rows.value)

    def _is_respelled(self, i: int) -> bool:
        left, right = self.reference, self.candidate
        loose = {right.meaning(i).translate(_SPACE_MARKS), right.texts[i].translate(_SPACE_MARKS)}
        return left.spelling is not Spelling.WORDPIECE and not loose.isdisjoint(
            (left.meaning(i).translate(_SPACE_MARKS), left.texts[i].translate(_SPACE_MARKS))
        )

    def _is_variant(self, i: int) -> bool:
        """Whether the two tokens at this id differ in leading spaces at most."""
        return i < self.common and self.reference.meaning(i).lstrip(" ") == self.candidate.meaning(i).lstrip(" ")


def _may_be_unseen(model: Model, other: Model, i: int) -> bool:
    """A tokenizer's own class can add tokens, and rename the control tokens of its tokenizer.model."""
    if model.shows("all tokens") or not other.vocab.has(i):
        return False
    vocab = model.vocab
    if not vocab.has(i) or vocab.is_placeholder(i):
        return True
    is_listed = i in model.side_tokens or model.traits.lists_added_tokens
    return vocab.kinds[i] in SPECIAL_KINDS and not is_listed


def _unequal(left: Sequence[str], right: Sequence[str]) -> list[int]:
    return [] if left == right else list(compress(count(), map(ne, left, right)))


def _runs(moved: dict[int, int]) -> list[range]:
    """Stretches of two or more neighbours that moved by the same distance."""
    runs = []
    for _, members in groupby(enumerate(moved.items()), lambda item: (item[1][0] - item[0], item[1][1] - item[0])):
        ids = [i for _, (i, _) in members]
        if len(ids) > 1:
            runs.append(range(ids[0], ids[-1] + 1))
    return runs
