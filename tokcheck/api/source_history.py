"""Says which source was found and, from its history, whether the file is only older than it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

from tokcheck.api.inputs import open_model
from tokcheck.api.source_search import FoundSource
from tokcheck.compare.catalog import rule_named
from tokcheck.compare.runner import run_rules
from tokcheck.model.blob import Folder
from tokcheck.model.errors import FileError
from tokcheck.model.report import Finding, Report
from tokcheck.model.run import Run
from tokcheck.runtimes.runtime import Model
from tokcheck.sources.hub.names import SCHEME
from tokcheck.sources.names import open_source

# Each costs several requests.
_MOST_COMMITS = 25


def with_source_described(report: Report, found: FoundSource, run: Run) -> Report:
    differences = [it for it in report.findings if it.path == found.candidate.path and _may_be_newer_in_source(it)]
    changes = dict(_changes(found, differences, run)) if differences and not found.is_ancestor else {}
    source = {
        "repository": found.repository,
        "reason": found.reason,
        "is_ancestor": found.is_ancestor,
        "confirmed_by": found.confirmed_by,
        "is_from_cache": found.is_from_cache,
        "out_of_date": sorted(changes.values(), key=lambda change: change["since"]),
    }
    return replace(
        report,
        pairs=tuple(replace(pair, source=source) for pair in report.pairs),
        findings=tuple(
            _dated(it, changes[it.fingerprint]) if it.fingerprint in changes else it for it in report.findings
        ),
    )


def _may_be_newer_in_source(finding: Finding) -> bool:
    rule = rule_named(finding.rule)
    return rule.paired and finding.severity != "note" and "tensors" not in rule.reads


def _dated(finding: Finding, change: dict[str, Any]) -> Finding:
    note = f"the file is out of date: it agrees with the source as that was before {change['since']}"
    return replace(finding, evidence=finding.evidence | {"notes": [*finding.evidence.get("notes", ()), note]})


def _changes(found: FoundSource, differences: list[Finding], run: Run) -> Iterator[tuple[str, dict[str, Any]]]:
    """By a finding's fingerprint, the commit that brought it: the file had no such difference from the one before."""
    from tokcheck.sources.hub.client import list_commits

    waiting, newer = list(differences), found.model
    with suppress(FileError):  # the first commits hold no model yet
        for commit, before in pairwise(list_commits(found.repository)[:_MOST_COMMITS]):
            older = _without_weights(f"{SCHEME}{found.repository}@{before.id}", run)
            if _files_of(older) != _files_of(newer):
                ledger = run_rules(older, found.candidate, run).ledger
                still = {entry.rule.name for entry in ledger.every_entry() if entry.fault.severity != "note"}
                still |= {skip.rule for skip in ledger.skipped} | ledger.idle.keys()
                for finding in [it for it in waiting if it.rule not in still]:
                    waiting.remove(finding)
                    change = {"since": commit.date, "commit": commit.id, "title": commit.title}
                    yield finding.fingerprint, change | {"rule": finding.rule, "location": finding.location}
            if not waiting:
                return
            newer = older


def _without_weights(name: str, run: Run) -> Model:
    folder = open_source(name, run)
    assert isinstance(folder, Folder)
    return open_model(
        replace(folder, files={name: it for name, it in folder.files.items() if ".safetensors" not in name}), run
    )


def _files_of(model: Model) -> object:
    return model.artifact.documents, model.artifact.main.content
