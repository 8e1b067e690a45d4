"""Runs the rules about what two models compute, and folds their findings into the fault that explains them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.ledger import Entry, Ledger
from tokcheck.compare.rule import Rule, Stage
from tokcheck.compare.solo import faults_of
from tokcheck.model.computation import Computation
from tokcheck.runtimes.network.names import layer_of

# Both models get the same ids, so a fault of the tokenizer or the template explains nothing here.
_NETWORK_STAGES = (Stage.CONTAINER, Stage.ARCHITECTURE, Stage.WEIGHTS)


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
    if computation.failure:
        return entry.severity == "error" and entry.rule.stage not in (
            Stage.PIPELINE,
            Stage.DECODING,
            Stage.CHAT,
            Stage.IDS,
        )
    if entry.severity == "note" or computation.answer == "as expected":
        return False
    if "pooling" in entry.rule.name or "sentence" in entry.rule.name:
        return computation.measure == "cosine distance"
    if entry.rule.stage not in _NETWORK_STAGES:
        return False
    if entry.severity == "warning":
        return entry.rule.name.startswith("rope-")
    layer = layer_of(str(entry.fault.location))
    return layer is None or computation.layer is None or layer <= computation.layer
