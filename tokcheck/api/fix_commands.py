"""The `tokcheck fix` commands with which a report ends."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokcheck.api.checker import Checker
from tokcheck.api.configuration import find_configuration
from tokcheck.api.selection import AnyReport
from tokcheck.api.suggested_outputs import for_data
from tokcheck.compare.catalog import rule_named
from tokcheck.model.artifact import Format
from tokcheck.model.display import shell_path, shell_word
from tokcheck.model.errors import FileError
from tokcheck.model.report import Finding, FixReport, Report


def with_fix_commands(report: AnyReport, checker: Checker, options: Mapping[str, Any]) -> AnyReport:
    """Those that make the safe repairs come first. One with `--unsafe` makes the safe ones too."""
    offered = [it for it in report.findings if it.fix and (it.severity != "note" or it.evidence.get("is_shown"))]
    if not offered or (reference := _reference_words(checker)) is None:
        return report
    shared = [*reference, *_option_words(checker, options)]
    commands = []
    for flags in ([], ["--unsafe"]):
        findings = [it for it in offered if (it.fix == "unsafe") == bool(flags)]
        for inputs, output in (*_models(findings, checker), *_data(findings, report, checker)):
            commands.append(" ".join(["tokcheck", "fix", *inputs, *shared, *flags, *output]))
    return replace(report, fix_commands=tuple(commands))


def _is_about_data(finding: Finding) -> bool:
    return rule_named(finding.rule).on_request == "data"


def _models(findings: Sequence[Finding], checker: Checker) -> list[tuple[Sequence[str], Sequence[str]]]:
    """The words for the inputs and for the output. Models that are repaired in place share a command."""
    by_output: dict[Sequence[str], list[str]] = defaultdict(list)
    for path in dict.fromkeys(it.path for it in findings if not _is_about_data(it)):
        if output := checker.outputs.get(path):
            by_output[output].append(shell_path(path))
    return [(paths, output) for output, paths in by_output.items()]


def _data(
    findings: Sequence[Finding], report: Report, checker: Checker
) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """After a copy was written, what is left is mended by making that copy again."""
    data = checker.run.data
    for model in dict.fromkeys(it.path for it in findings if _is_about_data(it) and it.path in checker.outputs):
        assert data is not None
        described = {"--data-field": data.text_field, "--max-length": data.max_length}
        words = [word for flag, it in described.items() if it is not None for word in (flag, shell_word(str(it)))]
        written = report.written[:1] if isinstance(report, FixReport) else ()
        for path in data.paths:
            yield [shell_path(model), "--data", shell_path(path), *words], for_data(path, *written)


def _reference_words(checker: Checker) -> list[str] | None:
    """None if the reference is one that `fix` cannot be given."""
    if (reference := checker.reference) is None:
        return []
    if reference.artifact.format is Format.SERVER or reference.artifact.source is None:
        return None
    return ["--from", shell_path(reference.path), *(["--base"] if checker.run.is_ancestor else [])]


def _option_words(checker: Checker, options: Mapping[str, Any]) -> Iterator[str]:
    """Those that decide what is repaired."""
    selection, targets = checker.selection, options.get("targets") or ()
    for target in [targets] if isinstance(targets, str) else targets:
        yield from ("--for", shell_word(target))
    for flag, rules in (("--select", selection.select), ("--ignore", selection.ignore)):
        yield from (flag, ",".join(sorted(rules))) if rules else ()
    if checker.run.assistant_only:
        yield "--assistant-only"
    if (config := options.get("config")) != _nearest_configuration():
        yield from ("--config", shell_path(config)) if config else ["--no-config"]


def _nearest_configuration() -> str | None:
    try:
        return find_configuration()
    except FileError as error:
        return error.path
