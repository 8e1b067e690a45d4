"""What a rule is: one documented function that yields faults."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar

from tokcheck.compare.needs import Need
from tokcheck.model.edit import Edit
from tokcheck.model.report import Blame, Severity


class Stage(IntEnum):
    """Causes come before their effects."""

    CONTAINER = 0
    ARCHITECTURE = 1
    TABLE = 2
    TYPES = 3
    IDS = 4
    PIPELINE = 5
    CHAT = 6
    WEIGHTS = 7


@dataclass(frozen=True)
class Fault:
    """What a rule yields. The runner proves it, folds it and turns it into a `Finding`."""

    message: str
    location: str
    severity: Severity = "error"
    blame: Blame = "candidate"
    help: str = ""
    notes: Sequence[str] = ()
    evidence: dict[str, Any] = field(default_factory=dict)
    # Token ids and setting names. A later fault about the same ones becomes a consequence of this one.
    subjects: Collection[int | str] = ()
    edits: Sequence[Edit] = ()
    # Texts that may show the difference; the shortest that does becomes the counterexample.
    probes: Sequence[str] = ()
    add_special: bool = False
    # The severity when none of them does.
    unproven: Severity | None = None
    # A suspicion from the file alone, which a reference settles better.
    is_guess: bool = False
    # For a difference that no edit removes: rewrites a probe to avoid it, so that it hides nothing else.
    workaround: Callable[[str], Iterable[str]] | None = None
    # The fault holds only if the files show the whole tokenizer. Where they may not, it becomes a skip.
    assumes_complete: bool = False


class UncheckedError(Exception):
    """Raised by a rule that lacks what it needs. The report lists it as skipped, with this reason."""


class Rule(NamedTuple):
    name: str
    stage: Stage
    function: Callable[..., Iterable[Fault]]
    paired: bool  # takes a `Comparison`; otherwise a `Model`
    needs: Sequence[Need] = ()
    may_drift: bool = False  # a descendant may differ from its ancestor in this
    on_reference: bool = False  # also worth a warning about the reference

    @property
    def takes_run(self) -> bool:
        return "run" in self.function.__annotations__

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]


REGISTRY: list[Rule] = []
RuleFunction = TypeVar("RuleFunction", bound=Callable[..., Iterable[Fault]])


def pair_rule(
    stage: Stage, needs: Sequence[Need] = (), may_drift: bool = False
) -> Callable[[RuleFunction], RuleFunction]:
    """Registers a rule about a candidate and its reference. It is named after the function."""
    return _registering(stage, True, needs, may_drift=may_drift)


def solo_rule(
    stage: Stage, needs: Sequence[Need] = (), on_reference: bool = False
) -> Callable[[RuleFunction], RuleFunction]:
    """Registers a rule about one artifact alone. It is named after the function."""
    return _registering(stage, False, needs, on_reference=on_reference)


def _registering(
    stage: Stage, paired: bool, needs: Sequence[Need], **options: bool
) -> Callable[[RuleFunction], RuleFunction]:
    def register(function: RuleFunction) -> RuleFunction:
        REGISTRY.append(Rule(function.__name__.replace("_", "-"), stage, function, paired, needs, **options))
        return function

    return register
