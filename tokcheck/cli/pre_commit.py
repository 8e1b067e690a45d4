"""Check the models that these changed files belong to, each once."""

import argparse

from tokcheck.cli.reporting import add_report_arguments, print_report, report_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="FILE", nargs="*", help="a GGUF, or a file of a model folder")
    add_report_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from dataclasses import replace

    from tokcheck.api.changed_files import models_of
    from tokcheck.api.checking import check
    from tokcheck.model.report import Report

    models = models_of(arguments.paths)
    report = check(*models, **report_options(arguments)) if models else Report()
    if not report.checked:
        # A projector or an adapter belongs to no model either, and is no reason to refuse a commit.
        report = replace(report, errors=tuple(failure for failure in report.errors if failure.path))
    return print_report(report, arguments)
