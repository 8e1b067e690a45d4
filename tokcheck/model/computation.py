"""What came of running a model beside its reference. The JSON report uses these field names."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Answer = Literal["as expected", "cannot judge", "doubtful", "broken"]


@dataclass(frozen=True, kw_only=True)
class Measured:
    """How far apart the two are on the same ids."""

    tokens: int  # the length of the longest text
    positions: int  # how many outputs were compared
    # For a language model, the mean KL divergence in nats. For an embedding model, the mean of one less the cosine.
    divergence: float
    expected: float  # the most that a healthy model of this precision has been seen to give
    top_token_agreement: float | None = None
    # The divergence over the first and over the last third of the longest text.
    early: float | None = None
    late: float | None = None
    # For each layer, how much of what it adds to its input is wrong. Empty if a runtime does not show its layers.
    layer_errors: tuple[float, ...] = ()
    layer_limit: float | None = None  # the error that the precision explains
    departing_layer: int | None = None
    answer: Answer = "as expected"

    @property
    def grows_with_position(self) -> bool:
        return self.early is not None and self.late is not None and self.late > max(3 * self.early, self.expected)


@dataclass(frozen=True, kw_only=True)
class Continuation:
    """One prompt, and what each side writes after it when it always takes its top token."""

    prompt: str
    reference: str
    candidate: str
    is_chat: bool = False
    reference_stops: bool = False
    candidate_stops: bool = False
    # A token on which the reference would have stopped, and after which the candidate went on.
    ignored_stop: int | None = None


@dataclass(frozen=True, kw_only=True)
class Computation:
    runtimes: tuple[str, str]
    answer: Answer
    measure: Literal["KL divergence", "cosine distance"] = "KL divergence"
    bits: float | None = None  # a weight, in the candidate; None if a server does not say
    reference_precision: str | None = None  # in which the reference computed, such as "float32"
    short: Measured | None = None
    long: Measured | None = None
    continuations: tuple[Continuation, ...] = ()
    # Why the candidate gave nothing to measure.
    failure: str | None = None
    non_finite_layer: int | None = None
    # The pooling of the reference that gives the candidate's vectors, if that is not the reference's own.
    matching_pooling: str | None = None

    @property
    def departs(self) -> bool:
        return self.answer in ("doubtful", "broken")

    @property
    def worst(self) -> Measured | None:
        """The short run, unless only the long one shows the problem."""
        return self.short if self.long is None or (self.short and self.short.answer == self.answer) else self.long

    @property
    def layer(self) -> int | None:
        return self.worst.departing_layer if self.worst else self.non_finite_layer
