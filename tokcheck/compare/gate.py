"""Runs one rule, if the models show what it reads and meet its needs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from tokcheck.compare import needs
from tokcheck.compare.needs import CANDIDATE, MODEL, REFERENCE, Sides, Unmet, first_unmet
from tokcheck.compare.reach import within_reach
from tokcheck.compare.rule import Fault, Rule, UncheckedError
from tokcheck.compare.served import as_served
from tokcheck.compare.targeting import for_targets, targets_of
from tokcheck.compare.views import across_views
from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.model.parts import PARTS, Gap, Part
from tokcheck.model.run import Run


def faults_of(
    rule: Rule, subject: Any, run: Run, on_skip: Callable[[Unmet], None] = lambda _: None, name: str = MODEL
) -> list[Fault]:
    """`subject` is a `Comparison` for a pair rule. Otherwise it is a model, which a skip calls `name`."""
    sides = subject.sides if rule.paired else {name: subject}
    judged = sides.get(CANDIDATE) or sides[name]
    # `--for` is about what is shipped, and not about its reference.
    targets = () if name == REFERENCE else targets_of(judged, run)
    faults: list[Fault] = []
    try:
        if unmet := _not_requested(rule, run) or _not_shown(rule, sides) or first_unmet(rule.needs, sides):
            on_skip(unmet)
            return faults
        # One by one, to keep what was found before a skip.
        for fault in _faults(rule, subject, run):
            if fault.assumes_complete and (doubt := needs.ALL_TOKENS(sides)):
                on_skip(doubt)
            else:
                served = as_served(rule, fault, subject, sides)
                faults += (for_targets(rule, it, targets) for it in within_reach(rule, served, judged))
    except (UncheckedError, EncodeError, UnsupportedError) as error:
        on_skip(Unmet(str(error)))
    return faults


def _faults(rule: Rule, subject: Any, run: Run) -> Iterable[Fault]:
    function = partial(rule.function, run=run) if rule.takes_run else rule.function
    return across_views(rule, subject, function) if rule.runs_on_views else function(subject)


def _not_requested(rule: Rule, run: Run) -> Unmet | None:
    is_wanted = rule.on_request is None or run.asks_for(rule.on_request)
    return None if is_wanted else Unmet(f"it runs only with --{rule.on_request}", Gap.OTHER_KIND)


def _not_shown(rule: Rule, sides: Sides) -> Unmet | None:
    hiding = {name: model.hidden for name, model in sides.items() if model.hidden}
    for part in sorted(_parts_needed(rule), key=PARTS.index) if hiding else ():
        for name, hidden in hiding.items():
            if (why := hidden.get(part)) is None:
                continue
            own = first_unmet(rule.needs, sides) if why.yields_to else None
            return own if own and own.gap in why.yields_to else Unmet(why.of(name), why.gap)
    return None


def _parts_needed(rule: Rule) -> Sequence[Part]:
    """A tokenizer that a model takes from another is judged there. It still serves a comparison or a training set."""
    judges_the_model_alone = bool(rule.reads) and not rule.paired and rule.on_request is None
    return [*rule.reads, "own tokenizer"] if judges_the_model_alone else rule.reads
