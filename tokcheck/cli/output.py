"""Everything that the commands print: reports, errors and the progress bar. Renderers are imported on first use."""

from __future__ import annotations

import argparse
import codecs
import io
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise

from tokcheck.model.credentials import without_credentials
from tokcheck.model.errors import FileError, TokcheckError, UsageError
from tokcheck.model.progress import Advance, Display, silent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn, TextIO

    from tokcheck.model.report import Report
    from tokcheck.report.style import Style

FORMATS = ("text", "json", "sarif", "github", "markdown", "html")


class StdoutError(Exception):
    """Writing to standard output failed, so this failure can be reported only on standard error."""


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: object) -> None:
        # An abbreviation that works today would break when another flag is added.
        super().__init__(allow_abbrev=False, **options)  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def prepare_streams() -> None:
    if sys.stderr is None:  # it was closed, and `print` would send errors to standard output instead
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        raise StdoutError("it is closed")
    codecs.register_error("tokcheck", _replace_unencodable)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="tokcheck")


def _replace_unencodable(error: UnicodeError) -> tuple[str, int]:
    """Replaces the characters that the console's encoding lacks."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].replace("│", "|")
    return text.encode("ascii", "backslashreplace").decode(), error.end


def as_typed(argument: str) -> str:
    """Restores the text that the user typed: under an ASCII locale, Python passes UTF-8 arguments as escaped bytes."""
    return argument.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")


def terminal_style() -> Style:
    from tokcheck.report.style import Style

    if os.environ.get("NO_COLOR"):
        return Style(False)
    # The old Windows console prints escape sequences as they are; Windows Terminal sets this variable.
    understands = os.environ.get("TERM") != "dumb" and (os.name != "nt" or "WT_SESSION" in os.environ)
    return Style(bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and understands))


def print_text(text: str) -> None:
    with writing_stdout():
        sys.stdout.write(text)


def print_json(document: object) -> None:
    """ASCII only, so that it is the same on every console and holds no control character."""
    import json

    from tokcheck.model.report import plain_data
    from tokcheck.report.style import COMMAND_BRACKET

    print_text(COMMAND_BRACKET.sub(r"\\u005b", json.dumps(plain_data(document), indent=2)) + "\n")


def print_utf8(document: str) -> None:
    """For a document that is saved or parsed, whose encoding must not depend on the console."""
    if not isinstance(sys.stdout, io.TextIOWrapper):
        print_text(document)
        return
    with writing_stdout():
        sys.stdout.flush()
        sys.stdout.buffer.write(document.encode("utf-8", "backslashreplace"))


def print_document(text: str) -> None:
    """For text that is read on a terminal or else saved, such as a template. What is saved is always UTF-8."""
    if sys.stdout.isatty():
        print_text(text)
    else:
        print_utf8(text)


def is_stdout_a_file() -> bool:
    """False for a terminal and for a pipe, which may lead to the log of a CI runner."""
    try:
        return stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:
        return False


@contextmanager
def writing_stdout() -> Iterator[None]:
    """Turns an `OSError` into `StdoutError`. A closed pipe is no failure: a reader like `head` has seen enough."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StdoutError((error.strerror or str(error)).lower()) from error


def discard(stream: TextIO | None) -> None:
    """Drops what the stream still holds, or Python would fail again when it flushes the stream at exit."""
    if stream is not None:
        with suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def print_error(path: str, message: str) -> None:
    from tokcheck.model.display import escape
    from tokcheck.report.style import ci_safe

    try:
        print(ci_safe(escape(f"tokcheck: {path}: {message}" if path else f"tokcheck: {message}")), file=sys.stderr)
    except BrokenPipeError:
        raise
    except OSError:  # there is nowhere left to say it, but the exit status still does
        discard(sys.stderr)


def format_named_in(words: Sequence[str]) -> str:
    """Finds `--format` without argparse, so that even a usage error is reported in that format."""
    own = words[: words.index("--")] if "--" in words else words
    parts = [part for word in own for part in (word.split("=", 1) if word.startswith("--format=") else [word])]
    named = [value for flag, value in pairwise(parts) if flag == "--format" and value in FORMATS]
    return named[-1] if named else "text"


def report_failure(error: TokcheckError, name: str, words: Sequence[str] = ()) -> int:
    """`words` is the command line, any word of which the error may repeat."""
    from tokcheck.model.report import Failure, Report

    if os.environ.get("TOKCHECK_TRACEBACK") and error.__cause__:
        raise error
    path, message = (error.path, error.cause) if isinstance(error, FileError) else ("", str(error))
    print_formatted(Report(errors=(Failure(path=path, message=_without_typed_credentials(message, words)),)), name)
    return 2


def _without_typed_credentials(message: str, words: Sequence[str]) -> str:
    from tokcheck.model.display import escape

    for word in sorted(words, key=len, reverse=True):
        typed = (word.partition("=")[2] if word.startswith("--") else word).strip()
        shown = without_credentials(typed)
        if shown != typed:
            for spelling in (typed, escape(typed), repr(typed)[1:-1]):
                message = message.replace(spelling, shown)
    return message


def print_formatted(report: Report, name: str, verbose: bool = False, is_plan: bool = False) -> None:
    for failure in report.errors:
        print_error(failure.path, failure.message)
    repository = os.environ.get("GITHUB_WORKSPACE") or os.curdir
    if name == "json":
        print_json(report.to_dict())
    elif name == "sarif":
        from tokcheck.report.annotations import sarif_log

        print_json(sarif_log(report, repository, is_plan))
    elif name == "github":
        from tokcheck.report.annotations import render_github

        print_utf8(render_github(report, repository, verbose, is_plan))
    elif name == "markdown":
        from tokcheck.report.markdown import render_markdown

        print_utf8(render_markdown(report, verbose, is_plan))
    elif name == "html":
        from tokcheck.report.html import render_html

        print_utf8(render_html(report, verbose, is_plan))
    elif report.checked or report.skipped:
        from tokcheck.report.text import render_text

        print_text(render_text(report, terminal_style(), verbose, is_plan))


def progress_display() -> Display:
    return _progress_bar if sys.stderr.isatty() else silent


@contextmanager
def _progress_bar(description: str, total: int) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    from tokcheck.model.display import escape

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda done: bar.update(task, completed=done)
