"""Prints a report in the format that was asked for. A renderer is imported only when it is used."""

from __future__ import annotations

from tokcheck.cli.output import print_error, print_json, terminal_style

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tokcheck.model.report import Report

FORMATS = ("text", "json", "sarif", "github", "markdown", "html")


def print_formatted(report: Report, name: str, verbose: bool = False, is_plan: bool = False) -> None:
    from tokcheck.report.text import render_text

    for failure in report.errors:
        print_error(failure.path, failure.message)
    if name == "json":
        print_json(report.to_dict())
    elif report.checked or report.skipped:
        print(render_text(report, terminal_style(), verbose, is_plan), end="")
