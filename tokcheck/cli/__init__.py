"""The command line. A command module imports the library only when it runs, so `--help` is instant."""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from itertools import pairwise

from tokcheck.cli.output import Parser, prepare_streams, report_failure
from tokcheck.model.errors import TokcheckError
from tokcheck.version import __version__

_COMMANDS = ("compare", "check", "fix", "set", "undo", "show", "encode", "guard", "rules")
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="tokcheck",
        description="Will this converted model see the token ids it was trained on, and stop where it should?",
        epilog="Exit status: 0 passed, 1 there are findings, 2 could not run.",
    )
    parser.add_argument("--version", action="version", version=f"tokcheck {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in _COMMANDS:
        module = importlib.import_module(f"tokcheck.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    prepare_streams()
    if argv is None:
        gc.disable()  # the process is short, and its million strings hold no cycles
    try:
        status = _run(words)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush complains too
        return _PIPE_CLOSED
    return status


def _run(words: list[str]) -> int:
    own = words[: words.index("--")] if "--" in words else words
    wants_json = "--format=json" in own or ("--format", "json") in pairwise(own)
    try:
        arguments = build_parser().parse_args(words)
        from tokcheck.cli.progress_bar import show_progress_on_terminal

        show_progress_on_terminal()
        status: int = arguments.run(arguments)
    except BrokenPipeError:
        raise
    except TokcheckError as error:
        return report_failure(error, wants_json)
    except Exception as error:  # status 1 means findings, so a crash must not end with it
        internal = TokcheckError(f"internal error, please report it: {type(error).__name__}: {error}")
        if os.environ.get("TOKCHECK_TRACEBACK"):
            raise
        return report_failure(internal, wants_json)
    return status
