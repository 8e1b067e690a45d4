"""The words and the table that say on which versions of each runtime a model runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from tokcheck.knowledge.history import order_of
from tokcheck.model.report import Checked, Fitness, RunsOn
from tokcheck.model.targets import RUNTIMES, Target

HEADER = ("runtime", "works", "fails", "not known")
_FITNESSES: tuple[Fitness, ...] = ("works", "fails", "unknown")
_WORDS = {"works": "works", "fails": "fails", "unknown": "not known"}


def _spans(versions: dict[Fitness, list[str]], fitness: Fitness) -> str:
    every = sorted((it for listed in versions.values() for it in listed), key=order_of)
    runs = (list(run) for is_in, run in groupby(every, versions[fitness].__contains__) if is_in)
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else run[0] for run in runs)


def table_rows(runs_on: RunsOn) -> list[Sequence[str]]:
    return [(RUNTIMES[name], *(_spans(versions, it) for it in _FITNESSES)) for name, versions in runs_on.items()]


def row_text(row: Sequence[str]) -> str:
    """One row of the table, as a phrase."""
    clauses = (
        f"{title} {spans}"
        for title, spans in zip(("works in", "fails in", "not known for"), row[1:], strict=True)
        if spans
    )
    return "; ".join(clauses)


def verdict_lines(checked: Checked) -> Iterator[str]:
    """A line for each version that `--for` names. Without any, at most one, if older versions fail."""
    for it in checked.targets:
        target = Target(it.runtime, it.version, (), ())
        yield f"for {target}: {_WORDS[it.verdict]}{it.remark and f' ({it.remark})'}"
    if not checked.targets and (line := _least_version(checked.runs_on)):
        yield line


def _least_version(runs_on: RunsOn) -> str | None:
    """Only the usual runtime is named, since the others mostly follow it."""
    for name, versions in list(runs_on.items())[:1]:
        works, fails = versions["works"], versions["fails"]
        if works and fails and order_of(works[-1]) > order_of(fails[-1]):
            if order_of(works[0]) > order_of(fails[-1]):
                return f"needs {RUNTIMES[name]} newer than {fails[-1]}"
            return f"fails in {RUNTIMES[name]} {_spans(versions, 'fails')}"
    return None
