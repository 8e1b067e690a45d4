"""Run a converter script, and stop it before it writes a faulty GGUF."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout

from tokcheck.cli.reporting import add_report_arguments, print_report, report_options
from tokcheck.model.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--from REFERENCE] [options] -- SCRIPT ARGS..."
    parser.add_argument("--from", dest="reference", metavar="REFERENCE", help="the model that is being converted")
    parser.add_argument("--fix", action="store_true", help="correct what can safely be corrected, then write")
    add_report_arguments(parser, engines=False)
    parser.add_argument("command", metavar="SCRIPT ARGS", nargs=argparse.REMAINDER, help="a Python script to run")


def run(arguments: argparse.Namespace) -> int:
    from dataclasses import replace

    from tokcheck.api.guarded_script import run_guarded
    from tokcheck.api.hook import guard
    from tokcheck.api.selection import Selection
    from tokcheck.api.tokenizer import load

    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise UsageError("name the converter: tokcheck guard --from DIR -- convert_hf_to_gguf.py DIR")
    # A mistake in our own arguments should not wait until the converter has read the weights.
    options = report_options(arguments)
    fail_on = Selection.of(**options).fail_on
    # The script may change the working directory.
    options |= {name: os.path.abspath(options[name]) for name in ("config", "baseline") if options[name]}
    options["fix"] = arguments.fix
    reference = None if arguments.reference is None else load(arguments.reference)
    gc.enable()
    with nullcontext() if arguments.format == "text" else _stdout_to_stderr():
        report = run_guarded(command[0], command[1:], lambda writer: guard(writer, reference, **options))
    return print_report(replace(report, fail_on=fail_on), arguments)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Standard output is kept for the report, from the script and from its child processes."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
