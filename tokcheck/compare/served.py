"""Restates a fault for a running server, to which nothing is written and from which nothing is copied."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.needs import REFERENCE, Sides
from tokcheck.compare.rule import Fault, Rule
from tokcheck.compare.rules.servers.causes import TOKENIZER, IdCause, causes_in


def as_served(rule: Rule, fault: Fault, subject: Any, sides: Sides) -> Fault:
    """Takes the edits away, and gives the server's own way to the same end as the help."""
    if not any(model.traits.is_live for model in sides.values()):
        return fault
    judged = next((model for side, model in sides.items() if side != REFERENCE), None)
    if judged and fault.help and fault.blame != "runtime" and not fault.advises_server:
        is_about_prompts = (fault.effect or rule.effect) in ("renders", "stops") and "prompts" in rule.reads
        if not (is_about_prompts and fault.severity == "note"):
            fault = replace(fault, help=judged.runtime.advice(judged, fault.edits, is_about_prompts) or fault.help)
    fault = replace(fault, edits=(), subjects=[*fault.subjects, *rule.subjects_in_server])
    if rule.paired and rule.is_about_tokens and "types" in rule.reads and fault.severity == "error":
        return _without_limits(fault, subject)
    return fault


def _without_limits(fault: Fault, comparison: Comparison) -> Fault:
    """Without an edit to try, a text that differs by the runtime's own limit would pass for a proof."""
    causes = causes_in(comparison)
    shown = [text for text in comparison.differing(fault.probes) if causes.of(text) is not IdCause.LIMIT]
    return replace(fault, probes=shown, subjects=[*fault.subjects, TOKENIZER] if shown else fault.subjects)
