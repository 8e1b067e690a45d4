"""What the commands print, and where."""

from __future__ import annotations

import argparse
import codecs
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tokcheck.model.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn, TextIO

    from tokcheck.report.style import Style


class StdoutError(Exception):
    """Standard output takes no more text, so not even a report of this failure can go there."""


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
    codecs.register_error("tokcheck", _plain_stand_in)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="tokcheck")


def _plain_stand_in(error: UnicodeError) -> tuple[str, int]:
    """For a console that is not UTF-8."""
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].replace("│", "|")
    return text.encode("ascii", "backslashreplace").decode(), error.end


def as_typed(argument: str) -> str:
    """Under an ASCII locale, Python hands over UTF-8 arguments as escaped bytes."""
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


@contextmanager
def writing_stdout() -> Iterator[None]:
    """A closed pipe is passed on as it is: the reader has seen enough, which is no failure to report."""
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
    from tokcheck.report.style import inert

    try:
        print(inert(escape(f"tokcheck: {path}: {message}" if path else f"tokcheck: {message}")), file=sys.stderr)
    except BrokenPipeError:
        raise
    except OSError:  # there is nowhere left to say it, but the exit status still does
        discard(sys.stderr)
