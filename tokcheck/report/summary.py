"""Sentences that several report formats share. They are not escaped."""

from __future__ import annotations

from collections import Counter, defaultdict

from tokcheck.model.display import count, listing
from tokcheck.model.report import Pair, Report


def verdict_text(pair: Pair) -> str:
    return {
        "identical": "tables and pipeline are the same, so every input gives the same ids",
        "equivalent": f"spelled differently, and none of {count(pair.probes, 'probe')} told them apart",
        "different": "some text gets other ids",
        "unknown": "one side cannot encode",
    }[pair.verdict]


def tally(report: Report) -> str:
    counts = Counter(finding.severity for finding in report.findings)
    parts = [count(counts[severity], severity) for severity in ("error", "warning", "note") if counts[severity]]
    text = ", ".join(parts) or "no findings"
    return f"{text}; {count(report.skipped, 'check')} skipped" if report.skipped else text


def status_word(report: Report) -> str:
    return ("passed", "failed", "could not finish")[report.exit_status]


def skip_lines(report: Report, verbose: bool) -> list[str]:
    """One line for each reason."""
    groups: dict[str, tuple[dict[str, None], dict[str, None]]] = defaultdict(lambda: ({}, {}))
    for skip in report.skipped:
        rules, paths = groups[skip.reason]
        rules[skip.rule] = paths[skip.path] = None
    most = len(report.skipped) if verbose else 3
    several = len(report.checked) > 1
    return [
        f"{listing(rules, most)}{f' for {listing(paths, most)}' if several else ''}: {reason}"
        for reason, (rules, paths) in groups.items()
    ]
