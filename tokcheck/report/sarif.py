"""The report as SARIF 2.1.0, for code scanning."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tokcheck.compare.catalog import rule_named
from tokcheck.model.display import escape
from tokcheck.model.report import Finding, FixReport, Report
from tokcheck.report import summary
from tokcheck.report.cards import plain_lines
from tokcheck.report.edits import edit_lines
from tokcheck.report.encodings import unread_in
from tokcheck.report.places import has_lines, place_of
from tokcheck.report.rule_docs import rule_markdown
from tokcheck.report.style import Style
from tokcheck.version import __version__

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# In a message, brackets make a link and braces a placeholder.
_LITERALS = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})


def sarif_log(report: Report, repository: str, is_plan: bool = False) -> dict[str, Any]:
    names = list(dict.fromkeys(finding.rule for finding in report.findings))
    invocation = {
        "executionSuccessful": report.exit_status != 2,
        "exitCode": report.exit_status,
        "toolExecutionNotifications": list(_notifications(report, is_plan)),
    }
    run = {
        "tool": {"driver": {"name": "tokcheck", "version": __version__, "rules": list(map(_rule, names))}},
        "invocations": [invocation],
        # GitHub rejects a run without this list, so a run that failed has an empty one.
        "results": [_result(finding, names, report, repository) for finding in report.findings],
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(name: str) -> dict[str, Any]:
    rule = rule_named(name)
    return {
        "id": name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": " ".join(rule.description.partition("\nExample: ")[0].split())},
        "help": {"text": rule.description, "markdown": rule_markdown(rule)},
        "properties": {"tags": [rule.stage.name.lower()]},
    }


def _result(finding: Finding, names: list[str], report: Report, repository: str) -> dict[str, Any]:
    return {
        "ruleId": finding.rule,
        "ruleIndex": names.index(finding.rule),
        "level": finding.severity,
        "message": _message(*plain_lines(finding, report)),
        "locations": [{"physicalLocation": _physical_location(finding, repository)}],
        # GitHub would otherwise tell findings apart by the text of their line, which many of them share.
        "partialFingerprints": {"primaryLocationLineHash": finding.fingerprint},
        "properties": {"blame": finding.blame, "fix": finding.fix},
    }


def _physical_location(finding: Finding, repository: str) -> dict[str, Any]:
    file, line = place_of(finding.path, finding.location, repository)
    uri = Path(file).as_uri() if os.path.isabs(file) else quote(os.fsencode(file))
    # GitHub's upload-sarif action hashes the whole of every file that is given a line, even a GGUF of many gigabytes.
    region = {"region": {"startLine": line}} if has_lines(os.path.join(repository, file)) else {}
    return {"artifactLocation": {"uri": uri}, **region}


def _notifications(report: Report, is_plan: bool) -> Iterator[dict[str, Any]]:
    for line in summary.error_lines(report):
        yield {"level": "error", "message": _message(line)}
    for line in summary.not_encoded_lines(report):
        yield {"level": "warning", "message": _message(line)}
    for line in (*summary.skipped_files(report), *summary.skip_lines(report, verbose=True)):
        yield {"level": "warning", "message": _message(f"skipped {line}")}
    if unread := unread_in(report):
        yield {"level": "warning", "message": _message(*unread)}
    for line in summary.hidden_lines(report):
        yield {"level": "note", "message": _message(f"hidden {line}")}
    if isinstance(report, FixReport):
        yield {"level": "note", "message": _message(*edit_lines(report, Style(), is_plan))}


def _message(*lines: str) -> dict[str, str]:
    return {"text": "\n".join(map(escape, lines)).translate(_LITERALS)}
