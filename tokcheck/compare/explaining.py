"""Runs the rules about what two models compute, and folds their findings into the fault that explains them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.gate import faults_of
from tokcheck.compare.ledger import Entry, Ledger
from tokcheck.compare.rule import Rule
from tokcheck.model.computation import Computation
from tokcheck.runtimes.network.names import layer_of


def judge_outputs(rules: Iterable[Rule], comparison: Comparison, ledger: Ledger) -> None:
    path, computation = comparison.candidate.path, comparison.run.computation
    own = [entry for entry in ledger.entries if entry.path == path and entry.fault.blame != "reference"]
    causes = [entry for entry in own if computation and _explains(entry, computation)]
    cause = min(causes, key=lambda entry: entry.severity != "error", default=None)
    comparison.has_explained_outputs = cause is not None
    for rule in rules:
        for fault in faults_of(rule, comparison, comparison.run, partial(ledger.skip, rule, path)):
            entry = Entry(rule, fault, path)
            ledger.add(entry, cause if "outputs" in fault.subjects else ledger.cause_of(entry))


def _explains(entry: Entry, computation: Computation) -> bool:
    """Both models get the same ids, so a fault in encoding, or in a template, explains nothing."""
    if entry.effect not in ("loads", "computes") or "prompts" in entry.rule.reads:
        return False
    if computation.failure:
        return entry.severity == "error"
    if entry.severity == "note" or not computation.departs:
        return False
    if entry.rule.explains_run == "in sentence vectors":
        return computation.measure == "cosine distance"
    if entry.severity == "warning":
        return entry.rule.explains_run == "as a warning too"
    layer = layer_of(str(entry.fault.location))
    return layer is None or computation.layer is None or layer <= computation.layer
