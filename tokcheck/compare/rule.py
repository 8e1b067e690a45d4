"""What a rule is: one documented function that yields faults."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

from tokcheck.compare.needs import Need
from tokcheck.model.edit import Edit
from tokcheck.model.parts import PARTS, Part
from tokcheck.model.report import Blame, Severity
from tokcheck.model.run import Request
from tokcheck.model.setting import Location
from tokcheck.model.targets import Harm
from tokcheck.runtimes.runtime import Model


class Stage(IntEnum):
    """Rules run stage by stage, so that a cause is found before its effects. A stage says nothing else."""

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


# What a model does, and so what a fault can spoil.
Effect = Literal["loads", "encodes", "decodes", "renders", "stops", "computes"]
Repair = Literal["always", "sometimes", "never"]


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
    """A repair that is worked out only by `fix`, such as a whole tokenizer."""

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
    effect: Effect | None = None  # only where it is not the rule's
    # Only where it is not the rule's. `--for` then grades the fault, and `severity` holds without that option.
    harm: Harm | None = None
    help: str = ""
    notes: Sequence[str] = ()
    evidence: dict[str, Any] = field(default_factory=dict)
    # A later fault about the same things becomes a consequence of this one.
    subjects: Collection[Subject] = ()
    # It also becomes a consequence of an earlier fault about one of these. They are no part of its fingerprint.
    follows: Collection[Subject] = ()
    edits: Sequence[Edit] = ()
    # The edits only show that this is the whole cause, and are not offered.
    withholds_edits: bool = False
    # A repair too slow to work out for a report. `fix` calls it with the model where the edits are not enough.
    rewrite: Callable[[Model], Rewrite] | None = None
    # What the report says of a repair that is not in `edits`: a rewrite, or a cleaned copy of a training set.
    promised_fix: Literal["safe", "unsafe"] | None = None
    # Texts that may show the difference; the shortest that does becomes the counterexample.
    probes: Sequence[str] = ()
    # Whether a text differs because of this fault, where the rule can tell. It is asked while a probe is shrunk.
    shows: Callable[[str], bool] | None = None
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
    # The fault is a difference that no rule has explained. A guess of the same stage then becomes its consequence.
    is_unexplained: bool = False
    # Nobody means to write this, so `set` refuses it even where it is only a warning.
    is_never_meant: bool = False
    # The help already names what to change in a server, so it is not replaced by advice that is drawn from the edits.
    advises_server: bool = False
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    """All that the engine knows of a rule. `@rule` takes every field but `function`."""

    function: Callable[..., Iterable[Fault]]
    stage: Stage
    # The parts of a model without which it cannot judge. It is skipped, with the reason, if a side hides one.
    reads: Sequence[Part]
    # What its faults spoil. `set` refuses a new error that keeps a model from loading.
    effect: Effect
    # Whether its faults come with edits or a rewrite.
    fix: Repair = "never"
    # The parts that it looks at where they are shown, and does without elsewhere.
    uses: Sequence[Part] = ()
    # It is skipped, with the reason, unless all of these are met.
    needs: Sequence[Need] = ()
    # The runtimes that its faults harm, if they are not all that run the model.
    harm: Harm | None = None
    # It also runs on the model as each other program sees it, where that differs in a part that it reads.
    runs_on_views: bool = False
    # It runs only with this option, and may be costly.
    on_request: Request | None = None
    # It also runs on the reference, whose faults are reported as warnings.
    on_reference: bool = False
    # A fine-tune may differ from its base in this. With `--base` a difference is a warning, or a note if it is one of
    # the fine-tune's additions.
    may_drift: bool = False
    # When a fault that changes what the model computes accounts for a difference that `--run` has measured.
    explains_run: Literal["as an error", "as a warning too", "in sentence vectors"] = "as an error"
    # In a file, trying an edit shows which findings follow from another. A server cannot be edited, so there its
    # faults get these subjects as well.
    subjects_in_server: Sequence[Subject] = ()
    # It reports on a template even if the runtime would use another, as a rule about an attack must.
    judges_unused_templates: bool = False
    # It also runs with a projector as the candidate, and its model or its source as the reference.
    judges_projectors: bool = False
    # It is about what a later conversion will do. A repair that brings such a warning has uncovered it, not caused it.
    is_forecast: bool = False

    @cached_property
    def name(self) -> str:
        return self.function.__name__.replace("_", "-")

    @property
    def is_about_tokens(self) -> bool:
        """Whether it runs while the tokens themselves are judged, before anything that is done with them."""
        return Stage.ARCHITECTURE < self.stage < Stage.IDS

    @property
    def is_about_network(self) -> bool:
        return any(part in self.reads for part in ("architecture", "settings", "tensors", "embedding size", "origin"))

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
    stage: Stage, *, reads: Sequence[Part], effect: Effect, **options: Any
) -> Callable[[RuleFunction], RuleFunction]:
    """Registers a function as a rule, under its name with dashes. `Rule` explains the arguments.

    The function takes `model`, to judge one model alone, or `comparison`, to compare a candidate with its reference.
    It may also take `run`.
    """
    if unknown := [part for part in (*reads, *options.get("uses", ())) if part not in PARTS]:
        raise ValueError(f"a model has no part named {unknown[0]!r}; model/parts.py lists them")

    def register(function: RuleFunction) -> RuleFunction:
        REGISTRY.append(Rule(function=function, stage=stage, reads=reads, effect=effect, **options))
        return function

    return register
