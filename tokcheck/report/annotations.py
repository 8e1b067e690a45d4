"""The formats in which CI attaches findings to files: SARIF 2.1.0 for code scanning, and GitHub annotations."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from tokcheck.compare.catalog import rule_named
from tokcheck.model.display import escape
from tokcheck.model.report import Finding, FixReport, Report
from tokcheck.report import summary
from tokcheck.report.cards import Card, plain_lines, shown_cards
from tokcheck.report.encodings import unread_in
from tokcheck.report.rule_docs import rule_markdown
from tokcheck.report.style import Style, ci_safe
from tokcheck.report.summary import edit_lines
from tokcheck.version import __version__

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# In a message, brackets make a link and braces a placeholder.
_LITERALS = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})

_SEARCHED_BYTES = 4 << 20
_SAMPLED_BYTES = 8000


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


def render_github(report: Report, repository: str, verbose: bool = False, is_plan: bool = False) -> str:
    """GitHub shows ten annotations of a level for each step, so a shared finding gets only one, as do all skips."""
    lines = [_command("error", [line], title="tokcheck could not finish") for line in summary.error_lines(report)]
    lines += [
        _command("warning", [line], title="tokcheck checked no ids") for line in summary.not_encoded_lines(report)
    ]
    if skips := [*summary.skipped_files(report), *summary.skip_lines(report, verbose)]:
        lines.append(_command("notice", (f"skipped {line}" for line in skips), title="tokcheck skipped checks"))
    if unread := unread_in(report):
        lines.append(_command("warning", unread, title="tokcheck left out part of the corpus"))
    if isinstance(report, FixReport):
        lines.append(_command("notice", edit_lines(report, Style(), is_plan), title="tokcheck edits"))
    lines += [_annotation(card, report, repository) for card in shown_cards(report, verbose)]
    if steps := summary.next_steps(report):
        lines.append(_command("notice", map(": ".join, steps), title="tokcheck suggests"))
    return "\n".join([*lines, f"{summary.status_word(report)}: {summary.tally(report, verbose)}", ""])


def _annotation(card: Card, report: Report, repository: str) -> str:
    finding = card.finding
    file, line = place_of(finding.path, finding.location, repository)
    # The log shows the message without its file.
    message, *details = plain_lines(finding, report)
    lines = [message, f"in: {card.files}", *details]
    return _command(_LEVELS[finding.severity], lines, file=file, line=str(line), title=f"tokcheck {finding.rule}")


def _command(level: str, lines: Iterable[str], **properties: str) -> str:
    named = ",".join(f"{name}={ci_safe(escape(value)).translate(_IN_PROPERTY)}" for name, value in properties.items())
    message = ci_safe("\n".join(map(escape, lines)))
    return f"::{level} {named}::{message.translate(_IN_MESSAGE)}"


def place_of(path: str, location: str, repository: str) -> tuple[str, int]:
    """Returns the file, relative to the repository if it is inside, and the line of the JSON key, or else line 1."""
    name, _, key = location.partition(", ")  # in a folder, a location starts with a file's name
    inner = os.path.join(path, name)
    if os.path.isabs(name) or ".." in Path(name).parts or not os.path.isfile(inner):
        inner, key = path, location
    if not os.path.exists(inner):
        return path, 1
    return _from_repository(inner, repository), _line_of(inner, key) if inner.endswith(".json") else 1


def has_lines(file: str) -> bool:
    """Whether it is a text file on this computer. As in Git, a zero byte near its start makes a file binary."""
    if not os.path.isfile(file):
        return False
    try:
        with open(file, "rb") as stream:
            return b"\0" not in stream.read(_SAMPLED_BYTES)
    except OSError:
        return False


def _from_repository(file: str, repository: str) -> str:
    root, absolute = Path(os.path.realpath(repository)), Path(os.path.abspath(file))
    inside = (path for path in (Path(os.path.realpath(file)), absolute) if path.is_relative_to(root))
    return next((path.relative_to(root) for path in inside), absolute).as_posix()


def _line_of(file: str, key: str) -> int:
    """Follows a dotted key as far as it is found. If its first part occurs twice, the least indented wins."""
    try:
        with open(file, "rb") as stream:
            text = stream.read(_SEARCHED_BYTES).decode("utf-8", "replace")
    except OSError:
        return 1
    start = 0
    for part in re.findall(r"[\w-]+", key.partition(" ")[0]):
        matches = re.compile(rf'\n([ \t]*)"{re.escape(part)}"\s*:').finditer(text, start)
        found = next(matches, None) if start else min(matches, key=lambda match: len(match[1]), default=None)
        if found is None:
            break
        start = found.end(1)
    return text.count("\n", 0, start) + 1
