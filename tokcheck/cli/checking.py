"""The commands that look for faults: `compare`, `check`, `pre-commit` and `guard`."""

from __future__ import annotations

import argparse
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout

from tokcheck.cli.options import (
    DATA_OPTIONS,
    add_data_arguments,
    add_model_argument,
    add_report_arguments,
    add_scan_argument,
    print_report,
    report_options,
)
from tokcheck.cli.output import progress_display
from tokcheck.model.errors import UsageError


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reference",
        metavar="REFERENCE",
        help="a model folder, GGUF or tokenizer file; named alone, its source is looked for",
    )
    parser.add_argument(
        "candidates",
        metavar="CANDIDATE",
        nargs="*",
        help="what was made from it; also a folder or glob of quants, or a server's address",
    )
    parser.add_argument(
        "--command", metavar="PROGRAM", help="a tokenizer of your own, which answers JSON lines with lists of ids"
    )
    parser.add_argument(
        "--base", action="store_true", help="the reference is an ancestor; a model named alone is held to its own"
    )
    parser.add_argument("--corpus", metavar="FILE_OR_DIR", help="also measure the difference on text, JSON or CSV")
    parser.add_argument("--corpus-field", metavar="NAME", help="the JSON key or CSV column that holds the text")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="processes that encode the corpus")
    parser.add_argument("--run", action="store_true", help="also run both models, and compare what they compute")
    parser.add_argument("--run-long", action="store_true", help="like --run, and past the original context length too")
    add_model_argument(parser)
    add_scan_argument(parser)
    add_report_arguments(parser)


def run_compare(arguments: argparse.Namespace) -> int:
    """Report what a model gets wrong against its source, which you name or tokcheck finds."""
    from tokcheck.api.checking import compare

    options = report_options(arguments, "command", "base", "corpus", "corpus_field", "jobs", "run", "run_long")
    report = compare(arguments.reference, *arguments.candidates, **options, _progress=progress_display())
    return print_report(report, arguments)


def add_check_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="*", help="a model folder, GGUF, tokenizer file or server, or a tree of models"
    )
    parser.add_argument(
        "--installed", action="store_true", help="check the models of Ollama, LM Studio, llama.cpp and the Hub's cache"
    )
    add_data_arguments(parser, "also check this training set")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="processes that check the training set")
    add_model_argument(parser)
    add_scan_argument(parser)
    add_report_arguments(parser)


def run_check(arguments: argparse.Namespace) -> int:
    """Report what is wrong with a model on its own, before converting or quantizing it."""
    from tokcheck.api.checking import check

    options = report_options(arguments, *DATA_OPTIONS, "jobs", "installed")
    return print_report(check(*arguments.paths, **options, _progress=progress_display()), arguments)


def add_pre_commit_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="FILE", nargs="*", help="a GGUF, or a file of a model folder")
    add_report_arguments(parser)


def run_pre_commit(arguments: argparse.Namespace) -> int:
    """Check the models that these changed files belong to, each once."""
    from dataclasses import replace

    from tokcheck.api.changed_files import models_of
    from tokcheck.api.checking import check
    from tokcheck.model.report import Report

    models = models_of(arguments.paths)
    report = check(*models, **report_options(arguments)) if models else Report()
    if not report.checked:
        # Drop the "nothing was checked" error: a commit of only a projector or an adapter is fine.
        report = replace(report, errors=tuple(failure for failure in report.errors if failure.path))
    return print_report(report, arguments)


def add_guard_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--from REFERENCE] [options] -- SCRIPT ARGS..."
    parser.add_argument("--from", dest="reference", metavar="REFERENCE", help="the model that is being converted")
    parser.add_argument("--fix", action="store_true", help="correct what can safely be corrected, then write")
    add_report_arguments(parser, engines=False)
    parser.add_argument("command", metavar="SCRIPT ARGS", nargs=argparse.REMAINDER, help="a Python script to run")


def run_guard(arguments: argparse.Namespace) -> int:
    """Run a converter script, and stop it before it writes a faulty GGUF."""
    from dataclasses import replace

    from tokcheck.api.guarding import guard, run_guarded
    from tokcheck.api.selection import Selection
    from tokcheck.api.tokenizer import load

    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise UsageError("name the converter: tokcheck guard --from DIR -- convert_hf_to_gguf.py DIR")
    # Check our own arguments now, and not after the converter has spent minutes on the weights.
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
    """Keeps standard output for the report, by redirecting what the script and its child processes print."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
