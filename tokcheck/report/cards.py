"""Groups a report for display: a card for each distinct finding, and a table row for each file of a release.

Nothing here is escaped. Each format does that in its own way.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping
from string import ascii_uppercase
from typing import Any, NamedTuple

from tokcheck.model.display import count, listing, quote_exactly, shorten
from tokcheck.model.report import SEVERITY_RANK, Finding, Pair, Report
from tokcheck.report import running

Example = Mapping[str, Any]  # `text`, and an encoding for each of the sides
Drawing = Mapping[str, Mapping[str, Any]]  # encodings to line up, by label
LIMITS_VERDICT = "the same, but for limits of the runtime"
SIDES = ("reference", "candidate")
_BLAME = {
    "reference": "inherited from the reference",
    "runtime": "this comes from the runtime, not from a fault of the file",
}


class Card(NamedTuple):
    """A finding as it is shown. Files that have the same finding share one card."""

    finding: Finding
    files: str
    is_shared: bool
    details: tuple[tuple[str, str], ...]  # label and text; the example is drawn under `proof`

    @property
    def drawing(self) -> Drawing:
        """What is drawn under the `proof`."""
        return drawing_of(example_of(self.finding)) or self.finding.evidence.get("sample", {}).get("encodings", {})

    @property
    def place(self) -> str:
        if self.is_shared and self.finding.location:
            return f"{self.finding.location} in {self.files}"
        return ", ".join(filter(None, (self.files, self.finding.location)))


def cards(report: Report, verbose: bool = False) -> list[Card]:
    release = ReleaseTable(report)
    groups: dict[object, list[Finding]] = {}
    for finding in sorted(report.findings, key=lambda finding: -SEVERITY_RANK[finding.severity]):
        said = (finding.rule, finding.severity, finding.location, finding.message, details_of(finding, report))
        groups.setdefault((*said, repr(example_of(finding))), []).append(finding)
    shared = ((group[0], dict.fromkeys(finding.path for finding in group)) for group in groups.values())
    return [Card(f, release.names(paths, verbose), len(paths) > 1, details_of(f, report)) for f, paths in shared]


def shown_cards(report: Report, verbose: bool) -> list[Card]:
    return [card for card in cards(report, verbose) if is_shown(card.finding, report, verbose)]


def is_shown(finding: Finding, report: Report, verbose: bool) -> bool:
    """Notes are listed only on request, apart from the few that concern what the user asked about."""
    return finding.severity != "note" or shows_notes(report, verbose) or bool(finding.evidence.get("is_shown"))


def shows_notes(report: Report, verbose: bool) -> bool:
    return verbose or report.fail_on == "note"


def details_of(finding: Finding, report: Report) -> tuple[tuple[str, str], ...]:
    details = [("note", note) for note in finding.evidence.get("notes", ())]
    references = {pair.reference for pair in report.pairs} - {pair.candidate for pair in report.pairs}
    if finding.blame in _BLAME and finding.path not in references:
        details.append(("note", _BLAME[finding.blame]))
    if example := example_of(finding):
        details.append(("proof", quote_exactly(example["text"], 200)))
    elif sample := finding.evidence.get("sample"):
        details.append(("proof", f"the tokens at that place in row {sample['row']}"))
    joined = finding.evidence.get("joins", ())
    details += [
        ("also" if it.fingerprint in joined else "causes", f"{it.message} [{it.rule}]") for it in finding.consequences
    ]
    if finding.help or finding.fix:
        details.append(("help", f"{finding.help} ({finding.fix} fix)".strip() if finding.fix else finding.help))
    return tuple(details)


def example_of(finding: Finding) -> Example | None:
    examples = (item.evidence.get("counterexample") for item in (finding, *finding.consequences))
    return next(filter(None, examples), None)


def differs_only_by_limits(pair: Pair, report: Report) -> bool:
    """Hidden findings count too, since hiding one does not change the ids."""
    own = [it for it in (*report.findings, *(item.finding for item in report.hidden)) if it.path == pair.candidate]
    proven = [it for it in own if example_of(it)]
    is_limit = all(it.blame == "runtime" and it.severity == "note" for it in proven)
    examples = (item.evidence.get("counterexample") for it in proven for item in (it, *it.consequences))
    return (
        pair.counterexample is not None
        and pair.counterexample in examples
        and is_limit
        and all(it.severity != "error" for it in own)
    )


def drawing_of(example: Example | None) -> Drawing:
    return {side: example[side] for side in SIDES} if example else {}


def plain_lines(finding: Finding, report: Report) -> list[str]:
    """For viewers with a proportional font, where tokens cannot be lined up."""
    lines = [finding.message, *([f"at: {finding.location}"] if finding.location else [])]
    for label, text in details_of(finding, report):
        if label == "proof" and (example := example_of(finding)):
            text += f" is {_ids(example['reference'])} in the reference and {_ids(example['candidate'])} here"
        lines.append(f"{label}: {text}")
    return lines


def _ids(encoding: Mapping[str, Any]) -> str:
    ids = encoding["ids"]
    if ids is None:
        return "refused"
    return " ".join(map(str, ids[:24])) + (" ..." if len(ids) > 24 else "") or "no tokens"


class CardRow(NamedTuple):
    cells: tuple[str, ...]
    tone: str  # good, warning, error or dim


def _shared_folder(paths: list[str]) -> str:
    """Compares the paths as strings, since they may be names on the Hub."""
    folders = [paths[0][: match.end()] for match in re.finditer(r"[/\\]+", paths[0])]
    return max((f for f in folders if all(path.startswith(f) and path != f for path in paths)), key=len, default="")


_WORST_FIRST = ("error", "warning", "good", "dim")


class ReleaseTable:
    """The files of a report, such as the quants of one model: short names for them, and a table of their results."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._checked = {checked.path: checked for checked in report.checked}
        others = [item.path for item in report.errors] + [item.path for item in report.skipped]
        references = {pair.reference for pair in report.pairs}
        self.paths = sorted({*self._checked, *(set(others) - references)} - {""})
        self.is_several = len(self.paths) > 1
        self.folder = _shared_folder(self.paths) if self.is_several else ""
        self._runs = {pair.candidate: pair.run for pair in report.pairs if pair.run}
        measured = running.TABLE_HEADER if self._runs else ()
        self.header = ("file", "tokenizer", *(["verdict"] if report.pairs else []), *measured, "result")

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

    def rows(self) -> list[CardRow]:
        letters, rows = self._letters(), []
        verdicts: dict[str, str] = {
            pair.candidate: "runtime limits" if differs_only_by_limits(pair, self._report) else pair.verdict
            for pair in self._report.pairs
        }
        for path in self.paths:
            tone, result = self._result(path)
            verdict = [verdicts.get(path, "-")] if verdicts else []
            measured = running.table_cells(self._runs.get(path)) if self._runs else ()
            rows.append(CardRow((self.name(path), letters.get(path, "-"), *verdict, *measured, result), tone))
        return sorted(rows, key=lambda row: _WORST_FIRST.index(row.tone))

    def _letters(self) -> dict[str, str]:
        """Gives files with the same tokenizer the same letter, starting with A for the commonest."""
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
