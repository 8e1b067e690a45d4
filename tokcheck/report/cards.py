"""What the formats say about a finding. One that several files share is said once. Nothing is escaped."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokcheck.model.display import quote_exactly
from tokcheck.model.report import Finding, Report
from tokcheck.report.release import Release

Example = Mapping[str, Any]  # `text`, and an encoding for each of the sides
SIDES = ("reference", "candidate")
_BLAME = {"reference": "inherited from the reference", "runtime": "a limit of the runtime, not a fault of the file"}


class Card(NamedTuple):
    finding: Finding
    files: str
    is_shared: bool
    details: tuple[tuple[str, str], ...]  # label and text; the example is drawn under `proof`

    @property
    def example(self) -> Example | None:
        return example_of(self.finding)

    @property
    def place(self) -> str:
        if self.is_shared and self.finding.location:
            return f"{self.finding.location} in {self.files}"
        return ", ".join(filter(None, (self.files, self.finding.location)))


def cards(report: Report, verbose: bool = False) -> list[Card]:
    release = Release(report)
    groups: dict[object, list[Finding]] = {}
    for finding in report.findings:
        said = (finding.rule, finding.severity, finding.location, finding.message, details_of(finding, report))
        groups.setdefault((*said, repr(example_of(finding))), []).append(finding)
    shared = ((group[0], dict.fromkeys(finding.path for finding in group)) for group in groups.values())
    return [Card(f, release.names(paths, verbose), len(paths) > 1, details_of(f, report)) for f, paths in shared]


def shown_cards(report: Report, verbose: bool) -> list[Card]:
    return [card for card in cards(report, verbose) if card.finding.severity != "note" or shows_notes(report, verbose)]


def shows_notes(report: Report, verbose: bool) -> bool:
    return verbose or report.fail_on == "note"


def details_of(finding: Finding, report: Report) -> tuple[tuple[str, str], ...]:
    details = [("note", note) for note in finding.evidence.get("notes", ())]
    references = {pair.reference for pair in report.pairs} - {pair.candidate for pair in report.pairs}
    if finding.blame in _BLAME and finding.path not in references:
        details.append(("note", _BLAME[finding.blame]))
    if example := example_of(finding):
        details.append(("proof", quote_exactly(example["text"], 200)))
    details += [("causes", f"{item.message} [{item.rule}]") for item in finding.consequences]
    if finding.help or finding.fix:
        details.append(("help", f"{finding.help} ({finding.fix} fix)".strip() if finding.fix else finding.help))
    return tuple(details)


def example_of(finding: Finding) -> Example | None:
    examples = (item.evidence.get("counterexample") for item in (finding, *finding.consequences))
    return next(filter(None, examples), None)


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
