"""Several models at once: short names for them, and the table that shows the odd one out. Nothing is escaped."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from string import ascii_uppercase
from typing import NamedTuple

from tokcheck.model.display import count, listing, shorten
from tokcheck.model.report import Report


class Row(NamedTuple):
    cells: tuple[str, ...]
    tone: str  # good, warning, error or dim


def _shared_folder(paths: list[str]) -> str:
    """By spelling, since a path may be a remote name."""
    folders = [paths[0][: match.end()] for match in re.finditer(r"[/\\]+", paths[0])]
    return max((f for f in folders if all(path.startswith(f) and path != f for path in paths)), key=len, default="")


class Release:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._checked = {checked.path: checked for checked in report.checked}
        others = [item.path for item in report.errors] + [item.path for item in report.skipped]
        references = {pair.reference for pair in report.pairs}
        self.paths = sorted({*self._checked, *(set(others) - references)} - {""})
        self.is_several = len(self.paths) > 1
        self.folder = _shared_folder(self.paths) if self.is_several else ""
        self.header = ("file", "tokenizer", *(["verdict"] if report.pairs else []), "result")

    def name(self, path: str) -> str:
        return path.removeprefix(self.folder) if path in self.paths else path

    def names(self, paths: Collection[str], verbose: bool = False) -> str:
        missing = [path for path in self._checked if path not in paths]
        if len(paths) > 2 and not verbose and len(missing) <= 1 and all(path in self._checked for path in paths):
            return f"every checked file but {self.name(missing[0])}" if missing else f"all {len(paths)} checked files"
        return listing(map(self.name, paths), len(paths) if verbose else 3)

    def heading(self) -> str:
        files = count(self.paths, "file") + (f" in {self.folder}" if self.folder else "")
        runtimes = listing(dict.fromkeys(checked.runtime for checked in self._report.checked))
        against = "".join(f" against {pair.reference} ({pair.runtimes[0]})" for pair in self._report.pairs[:1])
        return f"{files} ({runtimes}){against}" if self._checked else files

    def rows(self) -> list[Row]:
        letters, rows = self._letters(), []
        verdicts: dict[str, str] = {pair.candidate: pair.verdict for pair in self._report.pairs}
        for path in self.paths:
            tone, result = self._result(path)
            verdict = [verdicts.get(path, "-")] if verdicts else []
            rows.append(Row((self.name(path), letters.get(path, "-"), *verdict, result), tone))
        return rows

    def _letters(self) -> dict[str, str]:
        """A is the commonest tokenizer."""
        firsts = {path: checked.same_as or path for path, checked in self._checked.items()}
        ranks = {first: rank for rank, (first, _) in enumerate(Counter(firsts.values()).most_common())}
        rounds = {path: divmod(ranks[first], len(ascii_uppercase)) for path, first in firsts.items()}
        return {path: f"{ascii_uppercase[place]}{lap or ''}" for path, (lap, place) in rounds.items()}

    def _result(self, path: str) -> tuple[str, str]:
        report = self._report
        failing = dict.fromkeys(finding.rule for finding in report.failing if finding.path == path)
        results = [f"failed: {listing(failing, 3)}"] if failing else []
        word = "could not finish" if path in self._checked else "not checked"
        results += [f"{word}: {shorten(item.message, 100)}" for item in report.errors if item.path == path][:1]
        if results:
            return "error", "; ".join(results)
        if path not in self._checked:
            return "dim", f"skipped: {next(skip.reason for skip in report.skipped if skip.path == path)}"
        lesser = dict.fromkeys(f.rule for f in report.findings if f.path == path and f.severity != "note")
        lesser |= {f"{item.finding.rule} hidden": None for item in report.hidden if item.finding.path == path}
        if {path, *(pair.reference for pair in report.pairs)} & {item.path for item in report.not_encoded}:
            return "warning", "ids not checked" + (f"; {listing(lesser, 3)}" if lesser else "")
        return ("warning", f"passed, with {listing(lesser, 3)}") if lesser else ("good", "passed")
