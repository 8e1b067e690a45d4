"""What a rule is: one documented function that yields faults."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, NamedTuple, TypeVar

from tokcheck.compare.needs import Need
from tokcheck.model.edit import Edit
from tokcheck.model.report import Blame, Severity
from tokcheck.model.setting import Location
from tokcheck.runtimes.runtime import Model, Part


class Stage(IntEnum):
    """Rules run stage by stage, so that a cause is found before its effects."""

    CONTAINER = 0  # whether the files are whole and readable: shards, encodings, the types of keys
    ARCHITECTURE = 1  # whether the model is labelled as the right kind of network
    TABLE = 2  # which token is at which id, and whether each has an embedding row
    TYPES = 3  # the rest of the vocabulary: token types, merges, scores, and whether it loads
    IDS = 4  # which tokens have the roles or stop generation, and whether BOS and EOS are added
    PIPELINE = 5  # how text is normalized, split and prefixed, and what a converter or loader changes in that
    DECODING = 6  # how ids are turned back into text
    CHAT = 7  # chat templates and the prompts that they make
    WEIGHTS = 8  # tensors, and the network's settings such as sizes and rope
    DATA = 9  # a training set, as this model will read it
    OUTPUTS = 10  # what the two models compute. These rules run after all others, which may explain what they find


class Named(NamedTuple):
    """A subject of which a model has several, such as its templates."""

    kind: Literal["template", "added template", "copies of template", "dialect of", "file", "type of", "rope"]
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


# What a fault is about: a token id, one of several named things, or a setting or topic by its name. Fingerprints are
# made from these, so a released rule must keep its subjects.
Subject = int | Named | str


class Rewrite(NamedTuple):
    """A repair that writes a whole tokenizer."""

    edits: Sequence[Edit]
    doubts: Sequence[str] = ()  # each makes it unsafe
    remarks: Sequence[str] = ()


@dataclass(frozen=True)
class Fault:
    """What a rule yields. The runner looks for a counterexample, attaches its consequences and makes a `Finding`."""

    message: str
    location: Location | str
    severity: Severity = "error"
    blame: Blame = "candidate"
    help: str = ""
    notes: Sequence[str] = ()
    evidence: dict[str, Any] = field(default_factory=dict)
    # A later fault about the same things becomes a consequence of this one.
    subjects: Collection[Subject] = ()
    # It also becomes a consequence of an earlier fault about one of these. They are no part of its fingerprint.
    follows: Collection[Subject] = ()
    edits: Sequence[Edit] = ()
    # A repair too slow to work out for a report. `fix` calls it with the model where the edits are not enough.
    rewrite: Callable[[Model], Rewrite] | None = None
    # Texts that may show the difference; the shortest that does becomes the counterexample.
    probes: Sequence[str] = ()
    add_special: bool = False
    # The severity to use instead if no probe shows the difference.
    unproven: Severity | None = None
    # A warning that blames the runtime is reported as a note, unless its help gives the user something to do.
    has_remedy: bool = False
    # The severity to use where the fault is found in the reference.
    in_reference: Severity = "warning"
    # For a fault of one model: whether the model still acts like this reference, which makes an error a warning.
    is_harmless_beside: Callable[[Model], bool] | None = None
    # The fault is a guess from the file alone. Unless it is an error, it is dropped when there is a reference.
    is_guess: bool = False
    # For a difference that no edit removes: rewrites a probe to avoid it, so that other differences still show.
    workaround: Callable[[str], Iterable[str]] | None = None
    # The fault holds only if the files show the whole tokenizer. Where they may not, it becomes a skip.
    assumes_complete: bool = False
    # The fault is only that tokcheck does not know this name, given as in "the pre-tokenizer name `x`". On a model
    # of a new architecture it becomes a warning that tokcheck may be out of date.
    unknown_name: str = ""
    # The embedding rows moved along with the tokens, so writing any edit of ids would mix the rows up.
    pins_ids: bool = False
    # The reference may not be the source of the candidate, so `fix` stops and shows this finding.
    doubts_source: bool = False
    # The best verdict that the pair can still get: "different" if the tokenizers are shown to behave differently,
    # and "equivalent" if they differ in a field whose effect is not known.
    verdict: Literal["equivalent", "different"] | None = None


class UncheckedError(Exception):
    """Raised by a rule that meets, partway, something that it cannot judge. The rule is listed as skipped."""


class Rule(NamedTuple):
    name: str
    function: Callable[..., Iterable[Fault]]
    stage: Stage
    needs: Sequence[Need]
    reads: Part | None
    on_request: str | None
    may_drift: bool
    on_reference: bool

    @property
    def paired(self) -> bool:
        return "comparison" in self._parameters

    @property
    def takes_run(self) -> bool:
        return "run" in self._parameters

    @property
    def _parameters(self) -> Sequence[str]:
        code = self.function.__code__
        return code.co_varnames[: code.co_argcount]

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]


REGISTRY: list[Rule] = []
RuleFunction = TypeVar("RuleFunction", bound=Callable[..., Iterable[Fault]])


def rule(
    stage: Stage,
    needs: Sequence[Need] = (),
    *,
    reads: Part | Literal["by stage"] | None = "by stage",
    on_request: str | None = None,
    may_drift: bool = False,
    on_reference: bool = False,
) -> Callable[[RuleFunction], RuleFunction]:
    """Registers a function as a rule, under its name with dashes.

    The function takes `model`, to judge one model alone, or `comparison`, to compare a candidate with its reference.
    It may also take `run`.

    Args:
        needs: The rule is skipped, with the reason, unless all of these are met.
        reads: The part of a model that it looks at, for inputs that show only some, such as a load log. By default
            that is the tensors in the architecture and weights stages, and the tokens in the others.
        on_request: The rule is costly, and runs only if this name is in `Run.requested`.
        may_drift: A fine-tune may differ from its base in this, so with `--base` a difference is a warning, or a
            note if it is one of the fine-tune's additions.
        on_reference: The rule also runs on the reference, whose faults are reported as warnings.
    """
    if reads == "by stage":
        reads = "tensors" if stage in (Stage.ARCHITECTURE, Stage.WEIGHTS) else "tokens"

    def register(function: RuleFunction) -> RuleFunction:
        name = function.__name__.replace("_", "-")
        REGISTRY.append(Rule(name, function, stage, needs, reads, on_request, may_drift, on_reference))
        return function

    return register
