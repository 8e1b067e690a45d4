"""Grades a fault by whether it harms the runtimes and versions that the user asks about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tokcheck.compare.rule import Fault, Rule
from tokcheck.knowledge.history import HOSTS
from tokcheck.knowledge.targets import why_unmeasured
from tokcheck.model.run import Run
from tokcheck.model.targets import Target
from tokcheck.runtimes.runtime import Model


def targets_of(model: Model, run: Run) -> Sequence[Target]:
    """A server's or a log's own version stands in for the newest."""
    if (own := model.runtime.own_target(model)) is None:
        return run.targets
    return [own, *(it for it in run.targets if it != own and not (it.is_default and it.runtime == own.runtime))]


def for_targets(rule: Rule, fault: Fault, targets: Sequence[Target]) -> Fault:
    if (harm := fault.harm or rule.harm) is None:
        return fault
    severity = harm.severity or fault.severity
    if fault.severity == "note" and not fault.harm:
        severity = "note"  # a rule's harm is that of its real faults
    if not targets:
        return replace(fault, harm=harm._replace(severity=severity))
    fault = replace(fault, harm=harm._replace(severity=severity, is_quiet=False))
    answers = {target: harm.to(target) for target in targets}
    if harmed := [str(target) for target, answer in answers.items() if answer]:
        message = f"for {' and '.join(harmed)}: {fault.message}"
        return replace(fault, message=message, severity=severity, has_remedy=True, is_guess=False, unproven=None)
    if doubted := [target for target, answer in answers.items() if answer is None]:
        notes = [*fault.notes, *map(_doubt, doubted)]
        return replace(fault, severity="note" if severity == "note" else "warning", notes=notes)
    spared = " or ".join(map(str, targets))
    return replace(fault, severity="note", notes=[*fault.notes, f"this does not affect {spared}"])


def _doubt(target: Target) -> str:
    reason = why_unmeasured(target)
    if not reason and target.runtime in HOSTS:
        reason = "that can depend on the transformers that is installed with it; name that with a second --for"
    return f"it is not known whether this affects {target}{reason and f': {reason}'}"
