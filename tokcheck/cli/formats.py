"""Prints a report in the format that was asked for. A renderer is imported only when it is used."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import pairwise

from tokcheck.cli.output import print_error, print_json, print_text, print_utf8, terminal_style
from tokcheck.model.errors import FileError, TokcheckError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from tokcheck.model.report import Report

FORMATS = ("text", "json", "sarif", "github", "markdown", "html")


def format_named_in(words: Sequence[str]) -> str:
    """Works on a command line that does not parse, so that its error comes in that format too."""
    own = words[: words.index("--")] if "--" in words else words
    parts = [part for word in own for part in (word.split("=", 1) if word.startswith("--format=") else [word])]
    named = [value for flag, value in pairwise(parts) if flag == "--format" and value in FORMATS]
    return named[-1] if named else "text"


def report_failure(error: TokcheckError, name: str) -> int:
    from tokcheck.model.report import Failure, Report

    if os.environ.get("TOKCHECK_TRACEBACK") and error.__cause__:
        raise error
    path, message = (error.path, error.cause) if isinstance(error, FileError) else ("", str(error))
    print_formatted(Report(errors=(Failure(path=path, message=message),)), name)
    return 2


def print_formatted(report: Report, name: str, verbose: bool = False, is_plan: bool = False) -> None:
    for failure in report.errors:
        print_error(failure.path, failure.message)
    if name == "json":
        print_json(report.to_dict())
    elif name == "sarif":
        from tokcheck.report.sarif import sarif_log

        print_json(sarif_log(report, _repository(), is_plan))
    elif name != "text":
        print_utf8(_document(report, name, verbose, is_plan))
    elif report.checked or report.skipped:
        from tokcheck.report.text import render_text

        print_text(render_text(report, terminal_style(), verbose, is_plan))


def _document(report: Report, name: str, verbose: bool, is_plan: bool) -> str:
    from tokcheck.report import github, html, markdown

    if name == "github":
        return github.render_github(report, _repository(), verbose, is_plan)
    if name == "markdown":
        return markdown.render_markdown(report, verbose, is_plan)
    return html.render_html(report, verbose, is_plan)


def _repository() -> str:
    return os.environ.get("GITHUB_WORKSPACE") or os.curdir
