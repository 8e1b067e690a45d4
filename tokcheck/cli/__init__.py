"""The command line. A command imports the library only when it runs, so that `--help` is instant."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Sequence

from tokcheck.cli import checking, exporting, fixing, mapping, showing
from tokcheck.cli.output import (
    Parser,
    StdoutError,
    discard,
    format_named_in,
    prepare_streams,
    print_error,
    print_text,
    report_failure,
    writing_stdout,
)
from tokcheck.model.errors import TokcheckError, UsageError, internal_error
from tokcheck.version import __version__

# The docstring of a `run_` function is its command's help text.
_COMMANDS = {
    "compare": (checking.add_compare_arguments, checking.run_compare),
    "check": (checking.add_check_arguments, checking.run_check),
    "fix": (fixing.add_fix_arguments, fixing.run_fix),
    "set": (fixing.add_set_arguments, fixing.run_set),
    "undo": (fixing.add_undo_arguments, fixing.run_undo),
    "export": (exporting.add_export_arguments, exporting.run_export),
    "show": (showing.add_show_arguments, showing.run_show),
    "encode": (showing.add_encode_arguments, showing.run_encode),
    "decode": (showing.add_decode_arguments, showing.run_decode),
    "map": (mapping.add_map_arguments, mapping.run_map),
    "guard": (checking.add_guard_arguments, checking.run_guard),
    "pre-commit": (checking.add_pre_commit_arguments, checking.run_pre_commit),
    "rules": (showing.add_rules_arguments, showing.run_rules),
    "completion": (showing.add_completion_arguments, showing.run_completion),
}
_FIRST_COMMANDS = """\
tokcheck finds and repairs the faults that make a converted model talk gibberish or never stop.

  tokcheck check model.gguf            check a model, or a folder of models
  tokcheck compare model.gguf          compare it with its source, which tokcheck finds
  tokcheck fix model.gguf --in-place   repair it; `tokcheck undo` takes that back

`tokcheck --help` lists every command.
"""
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="tokcheck",
        description="Will this converted model see the token ids it was trained on, and stop where it should?",
        epilog="Exit status: 0 passed, 1 there are findings, 2 could not run.",
    )
    parser.add_argument("--version", action="version", version=f"tokcheck {__version__}")
    parser.set_defaults(whole_parser=parser)  # `completion` describes it
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (add_arguments, run) in _COMMANDS.items():
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        add_arguments(command)
        command.set_defaults(handler=run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if argv is None:
        gc.disable()  # the process is short-lived, and scanning a million token strings for cycles is wasted time
    try:
        return _run_and_flush(words)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        discard(sys.stdout)
        discard(sys.stderr)
        return _PIPE_CLOSED
    finally:
        if argv is None:
            gc.freeze()  # otherwise Python frees every token, one by one, before it exits


def _run_and_flush(words: list[str]) -> int:
    try:
        prepare_streams()
        try:
            return _run(words)
        finally:
            with writing_stdout():
                sys.stdout.flush()  # also after --help and --version, which leave by SystemExit
    except StdoutError as error:
        discard(sys.stdout)
        print_error("", f"cannot write to standard output: {error}")
        return 2


def _run(words: list[str]) -> int:
    if not words:
        print_text(_FIRST_COMMANDS)
        return 2
    report_format = format_named_in(words)
    try:
        arguments = build_parser().parse_args(_with_command(words))
        status: int = arguments.handler(arguments)
    except (BrokenPipeError, StdoutError):
        raise
    except TokcheckError as error:
        return report_failure(error, report_format, words)
    except Exception as error:  # status 1 means findings, so a crash must not end with it
        if os.environ.get("TOKCHECK_TRACEBACK"):
            raise
        return report_failure(internal_error(error), report_format, words)
    return status


def _with_command(words: list[str]) -> list[str]:
    """`tokcheck PATH` is `tokcheck check PATH`."""
    first = words[0]
    if first in (*_COMMANDS, "-h", "--help", "--version"):
        return words
    if first.replace("-", "").isalpha() and not first.startswith("-") and not os.path.lexists(first):
        import difflib

        for close in difflib.get_close_matches(first, _COMMANDS, 1, cutoff=0.7):
            raise UsageError(f"there is no command or file named {first!r}; did you mean `tokcheck {close}`?")
    return ["check", *words]
