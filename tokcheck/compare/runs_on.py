"""Works out from a model's faults on which versions of each runtime it runs."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tokcheck.compare.ledger import Ledger
from tokcheck.knowledge.targets import is_outside_history, measured_targets, why_unmeasured
from tokcheck.model.report import Fitness, RunsOn, TargetVerdict
from tokcheck.model.targets import Target, either
from tokcheck.readers.gguf_purpose import is_projector
from tokcheck.runtimes.runtime import Model

_FITNESS: dict[bool | None, Fitness] = {False: "works", True: "fails", None: "unknown"}


class Versions:
    def __init__(self, model: Model, ledger: Ledger, ignored: Collection[str]) -> None:
        self._model, self._programs = model, model.runtime.programs(model)
        entries = [it for it in ledger.every_entry() if it.path == model.path and it.rule.name not in ignored]
        quiet = [it for it in ledger.quiet if it.rule.name not in ignored]
        self._harms = [it.fault.harm for it in (*entries, *quiet) if it.fault.harm]
        self._fails_everywhere = any(it.fault.severity == "error" and not it.fault.harm for it in entries)
        # Having found nothing means little where the ids, or most of the model, could not be seen.
        has_ids = is_projector(model.artifact) or not model.encode_error
        self._is_seen = model.traits.is_live or (model.shows("files") and has_ids)

    def table(self) -> RunsOn:
        own = self._model.runtime.own_target(self._model) if self._model.traits.is_live else None
        table: RunsOn = {}
        for runtime in self._programs:
            table[runtime] = {fitness: [] for fitness in _FITNESS.values()}
            for target in [own] if own else measured_targets(runtime):
                table[runtime][self._fitness(target)].append(target.version)
        return table

    def verdicts(self, targets: Sequence[Target]) -> tuple[TargetVerdict, ...]:
        return tuple(map(self._verdict, targets))

    def _verdict(self, target: Target) -> TargetVerdict:
        fitness, remark = self._fitness(target), why_unmeasured(target)
        if self._model.traits.is_live:
            is_own = target == self._model.runtime.own_target(self._model)
            fitness, remark = (fitness, "") if is_own else ("unknown", "a server shows only what it does itself")
        elif fitness != "fails" and target.runtime not in self._programs:
            fitness, remark = "unknown", "it is judged in full only on the files that it loads"
        elif fitness == "works" and is_outside_history(target):
            fitness = "unknown"
        return TargetVerdict(runtime=target.runtime, version=target.version, verdict=fitness, remark=remark)

    def _fitness(self, target: Target) -> Fitness:
        answers = [self._fails_everywhere and target.runtime in self._programs, False if self._is_seen else None]
        for harm in self._harms:
            answer = harm.to(target)
            answers.append(answer and harm.severity == "error")
        return _FITNESS[either(answers)]
