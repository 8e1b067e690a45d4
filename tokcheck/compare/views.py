"""Runs a rule on one folder as several programs see it, and says of each fault which of them it harms."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from tokcheck.compare.rule import Fault, Rule, UncheckedError
from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.model.targets import RUNTIMES, only
from tokcheck.runtimes.runtime import Model

_Identity = tuple[str, str, frozenset[str]]


def _identity(fault: Fault) -> _Identity:
    """Programs take their stops from other files, so the place does not count."""
    return fault.severity, fault.message.partition(":")[0], frozenset(map(str, fault.subjects))


def across_views(rule: Rule, model: Model, faults_in: Callable[[Model], Iterable[Fault]]) -> Iterator[Fault]:
    views = {name: it for name, it in model.runtime.views(model).items() if any(map(it.why_differs, rule.reads))}
    if not views:
        yield from faults_in(model)
        return
    own = list(faults_in(model))
    found = dict.fromkeys(model.runtime.programs(model), own)
    for name, view in views.items():
        with suppress(UncheckedError, EncodeError, UnsupportedError):  # then the folder's own faults stand
            found[name] = list(faults_in(view.model))
    harmed = {name: set(map(_identity, faults)) for name, faults in found.items()}
    for fault in own:
        yield limited_to(fault, model, [name for name in found if _identity(fault) in harmed[name]])
    others = {_identity(fault): fault for faults in reversed(found.values()) for fault in faults}
    for identity, fault in others.items():
        if identity not in map(_identity, own) and fault.severity != "note":
            names = [name for name in found if identity in harmed[name]]
            causes = filter(None, map(views[names[0]].why_differs, rule.reads))
            yield _only_in_views(fault, names, causes)


def limited_to(fault: Fault, model: Model, harmed: Collection[str]) -> Fault:
    """Says so if the fault spares some of the programs that run the model."""
    if not (spared := [name for name in model.runtime.programs(model) if name not in harmed]):
        return fault
    return replace(
        fault,
        message=f"in {_named(harmed)}, {fault.message}" if harmed else fault.message,
        notes=[*fault.notes, f"{_named(spared)} {'are' if spared[1:] else 'is'} not affected"],
        harm=only(*harmed, severity=None),
    )


def limited_by_stops(fault: Fault, model: Model, missing: Collection[int | None]) -> Fault:
    """For a fault that is only that the model does not stop at these tokens."""
    views = model.runtime.views(model)
    spared = [name for name, view in views.items() if all(i in (view.model.stops or ()) for i in missing)]
    return limited_to(fault, model, [name for name in model.runtime.programs(model) if name not in spared])


def _only_in_views(fault: Fault, names: Collection[str], causes: Iterable[str]) -> Fault:
    """The edits were made for the view's settings, which the files do not state in one place."""
    return replace(
        fault,
        message=f"in {_named(names)}, {fault.message}",
        severity="warning",
        notes=[*fault.notes, *causes],
        edits=(),
        harm=only(*names),
    )


def _named(runtimes: Iterable[str]) -> str:
    *others, last = (RUNTIMES[name] for name in runtimes)
    return f"{', '.join(others)} and {last}" if others else last
