"""Samples every tensor of the candidate against the reference, and accounts for those that it cannot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rules.weights.pairing import Pairing, architecture_named, pair_up
from tokcheck.compare.rules.weights.samples import Sample, sample_of, spread_rows
from tokcheck.compare.rules.weights.sampling import in_chosen_layers
from tokcheck.knowledge.tensor_names import parsed
from tokcheck.model.display import quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.memo import memoized
from tokcheck.model.report import TensorCount
from tokcheck.model.run import Run
from tokcheck.readers.gguf_purpose import is_projector
from tokcheck.runtimes.network.checkpoint import Checkpoint
from tokcheck.runtimes.network.placement import Placed
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.runtime import Model

if TYPE_CHECKING:
    from tokcheck.runtimes.network.decoding import Floats

_ROWS, _ROWS_OF_EXPERTS, _ROWS_OF_TOKENS = 4, 8, 16
_BYTES_A_SIDE = 80 << 20
_MOST_TENSORS_ON_THE_HUB = 64
_SCANNED_AT_ONCE = 1 << 20  # values
_EXCERPT_VALUES = 64
_WIDEST_ROW = 1 << 22

UNNAMED = "tokcheck does not know which of the reference's tensors it comes from"
OTHER_SHAPE = "its shape is not the reference's"
RESCALED = "the quantizer rescales or rotates the values"
ON_THE_HUB = "on the Hub the sample is smaller, to save requests (--scan-weights reads all)"


class Excerpt(NamedTuple):
    """A few values of a sample. Tensors of one shape have them from the same places, so they show who holds whose."""

    places: bytes
    found: Floats
    expected: Floats


class Compared(NamedTuple):
    placed: Placed
    rows: Sequence[int]  # those that were read, or under a scan the first that differ
    agrees: bool
    error: float
    excerpt: Excerpt
    # Why a difference proves nothing, if that is so. Damage such as zeros still shows.
    doubt: str = ""

    @property
    def tensor(self) -> StoredTensor:
        return self.placed.tensor


@dataclass
class Match:
    pairing: Pairing
    checkpoint: Checkpoint
    doubt: str  # why no difference proves anything, if that is so
    compared: list[Compared] = field(default_factory=list)
    not_compared: dict[str, str] = field(default_factory=dict)  # the reason, by the candidate's name

    @property
    def differing(self) -> list[Compared]:
        return [it for it in self.compared if not it.agrees]

    def sample(self, compared: Compared) -> Sample:
        """Read again, so that memory does not grow with the model."""
        sample = sample_of(self.checkpoint, compared.placed, compared.rows)
        assert sample is not None
        return sample

    def count(self, undecided: dict[str, str]) -> TensorCount:
        reasons = self.not_compared | undecided
        total = len(self.compared) + len(self.not_compared)
        reason = Counter(reasons.values()).most_common(1)[0][0] if reasons else None
        return TensorCount(total=total, compared=total - len(reasons), not_compared=tuple(reasons), reason=reason)


def has_weights_to_match(comparison: Comparison) -> bool:
    merged = comparison.reference.network.merged()
    return bool(comparison.candidate.shows("tensors") and comparison.candidate.tensors) and bool(
        merged.base.tensors if merged else comparison.reference.shows("tensors") and comparison.reference.tensors
    )


@memoized
def match_of(comparison: Comparison) -> Match:
    """An adapter, as the reference, stands for its base with the adapter merged in."""
    candidate, merged = comparison.candidate, comparison.reference.network.merged()
    reference = merged.base if merged else comparison.reference
    pairing = pair_up(reference, candidate, needs_places=merged is not None)
    held = pairing.reference.placed
    match = Match(pairing, merged.checkpoint(held) if merged else Checkpoint(held), _doubt(reference, candidate))
    odd_tokens = comparison.alignment.differing if len(candidate.vocab) and len(comparison.reference.vocab) else ()
    kind = reference.config and reference.config.model_type
    unknown = f"tokcheck does not know how {quote(kind.value) if kind else 'such'} models store this weight here"
    scales = (name for model in (reference, candidate) for name in model.tensors if name.endswith(".scale"))
    scaled_apart = {name.removesuffix("scale") + "weight" for name in scales}
    sampler = Sampler(match, comparison.run, unknown, odd_tokens, candidate.whole_ids, scaled_apart)
    sampler.compare_all(candidate.path)
    return match


def _doubt(reference: Model, candidate: Model) -> str:
    if is_projector(candidate.artifact):
        return ""
    configs = [model.config for model in (reference, candidate) if model.config]
    if len({config.rescaling for config in configs}) > 1:
        return RESCALED
    layers = [config.layers.value for config in configs if config.layers]
    held = [model.layout.layers for model in (reference, candidate) if model.layout]
    if len(set(layers)) > 1 and len(set(held)) > 1:
        return "the two models have different layers"
    names = {name for model in (reference, candidate) if (name := architecture_named(model))}
    return "the two models have different architectures" if len(names) > 1 else ""


class Sampler(NamedTuple):
    match: Match
    run: Run
    doubt_of_guess: str  # why a difference proves nothing in a tensor that was placed by a guess
    odd_tokens: Collection[int]  # the ids at which the two models have different tokens
    special_tokens: Sequence[int]
    scaled_apart: Collection[str]  # the tensors whose values lack a factor that another tensor holds, as in NVFP4

    def compare_all(self, path: str) -> None:
        match, side = self.match, self.match.pairing.candidate
        match.not_compared.update((tensor.name, tensor.why_unreadable or UNNAMED) for tensor in side.unplaced)
        wanted = self._within_requests([placed for placed in side.placed if self._is_comparable(placed)])
        if not self.run.every_value:
            row_bytes = sum(2 * it.tensor.width for it in wanted)
            most_rows = max(_BYTES_A_SIDE // max(row_bytes, 1), 1)
            for placed in wanted:
                self._compare(placed, [self._rows(placed, most_rows)])
            return
        with self.run.progress(f"comparing {path}", sum(it.tensor.stored_bytes for it in wanted)) as advance:
            done = 0
            for placed in wanted:
                self._compare(placed, self._chunks(placed, done, advance), every_column=True)
                done += placed.tensor.stored_bytes

    def _is_comparable(self, placed: Placed) -> bool:
        checkpoint, tensor = self.match.checkpoint, placed.tensor
        holders = checkpoint.holding(placed)
        reason = next(filter(None, (it.tensor.why_unreadable for it in (placed, *holders))), None)
        if not reason and not (holders and all(source in checkpoint for source in placed.sources)):
            reason = UNNAMED
        if not reason and not (self._usable_rows(placed) and max(it.tensor.width for it in holders) <= _WIDEST_ROW):
            reason = OTHER_SHAPE
        if reason:
            self.match.not_compared[tensor.name] = reason
        return not reason

    def _usable_rows(self, placed: Placed) -> int:
        """A table with a row for each token may be padded or cut. Any other tensor must have the reference's size."""
        tensor, (holder, *others) = placed.tensor, self.match.checkpoint.holding(placed)
        others = [it for it in others if not it.tensor.is_computed]
        if placed.is_rearranged or holder.is_rearranged or others or holder.tensor.size == tensor.size:
            return tensor.row_count if tensor.width <= _WIDEST_ROW else 0
        is_table = parsed(tensor.name).layer is None and len(tensor.shape) == 2 and tensor.width == holder.tensor.width
        return min(tensor.row_count, holder.tensor.row_count) if is_table else 0

    def _within_requests(self, wanted: list[Placed]) -> list[Placed]:
        if self.run.every_layer or not any(map(self._is_remote, wanted)):
            return wanted
        chosen = set(in_chosen_layers((it.tensor.name for it in wanted), self.run)[:_MOST_TENSORS_ON_THE_HUB])
        self.match.not_compared.update((it.tensor.name, ON_THE_HUB) for it in wanted if it.tensor.name not in chosen)
        return [it for it in wanted if it.tensor.name in chosen]

    def _is_remote(self, placed: Placed) -> bool:
        return any(it.tensor.is_remote for it in (placed, *self.match.checkpoint.holding(placed)))

    def _is_token_table(self, placed: Placed) -> bool:
        tensor = placed.tensor
        is_tall = tensor.row_count > max(self.special_tokens, default=0)
        return len(tensor.shape) == 2 and is_tall and parsed(tensor.name).layer is None

    def _rows(self, placed: Placed, most: int) -> list[int]:
        tensor, usable = placed.tensor, self._usable_rows(placed)
        if self._is_remote(placed):
            rows = list(range(usable))[usable // 2 :][:_ROWS]
        elif self._is_token_table(placed):
            # A fine-tune may have trained the rows of its markers alone.
            special = [row for row in (*self.special_tokens[:8], *self.special_tokens[-8:]) if row < usable]
            rows = sorted({*spread_rows(tensor, _ROWS_OF_TOKENS, usable), *special})
        else:
            rows = spread_rows(tensor, min(_ROWS_OF_EXPERTS if len(tensor.shape) > 2 else _ROWS, most), usable)
        changed = (
            row for it in self.match.checkpoint.holding(placed) for row in it.tensor.telling_rows if row < usable
        )
        return self._without_odd_tokens(placed, sorted({*rows, *changed}))

    def _without_odd_tokens(self, placed: Placed, rows: Sequence[int]) -> list[int]:
        is_table = self.odd_tokens and self._is_token_table(placed)
        return [row for row in rows if not (is_table and row in self.odd_tokens)]

    def _chunks(self, placed: Placed, done: int, advance: Callable[[int], None]) -> Iterator[list[int]]:
        usable, step = self._usable_rows(placed), max(_SCANNED_AT_ONCE // placed.tensor.width, 1)
        for start in range(0, usable, step):
            yield self._without_odd_tokens(placed, range(start, min(start + step, usable)))
            advance(done + min(start + step, usable) * placed.tensor.row_bytes)

    def _compare(
        self, placed: Placed, chunks: Iterator[list[int]] | list[list[int]], every_column: bool = False
    ) -> None:
        match, reason, rows, sample = self.match, OTHER_SHAPE, [], None
        try:
            for rows in filter(None, chunks):
                sample = sample_of(match.checkpoint, placed, rows, every_column)
                if sample is None or not sample.agrees:
                    break
            if every_column and sample and not sample.agrees:
                # The usual sample shows causes best. It is kept unless it misses the difference.
                usual = sample_of(match.checkpoint, placed, first := self._rows(placed, _ROWS_OF_EXPERTS) or rows)
                rows, sample = (first, usual) if usual and not usual.agrees else (rows, sample)
        except UnsupportedError as error:
            reason, sample = str(error), None
        if sample is None:
            match.not_compared[placed.tensor.name] = reason
            return
        sides = (placed, *match.checkpoint.holding(placed))
        is_guess = any(it.is_guess or it.tensor.name in self.scaled_apart for it in sides)
        doubt = match.doubt or (self.doubt_of_guess if is_guess else "")
        match.compared.append(Compared(placed, rows, sample.agrees, sample.error, _excerpt(sample), doubt))


def _excerpt(sample: Sample) -> Excerpt:
    step = max(sample.found.size // _EXCERPT_VALUES, 1) | 1
    found, expected = (
        values.ravel()[::step][: 2 * _EXCERPT_VALUES].copy() for values in (sample.found, sample.expected)
    )
    return Excerpt(f"{sample.found.shape}{sample.starts[-4:, 0]}".encode(), found, expected)
