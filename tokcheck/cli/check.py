"""Report what is wrong with a model on its own, before converting or quantizing it."""

import argparse

from tokcheck.cli.reporting import add_report_arguments, add_scan_argument, print_report, report_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a model folder, GGUF or tokenizer file")
    add_scan_argument(parser)
    add_report_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from tokcheck.api.checking import check

    return print_report(check(*arguments.paths, **report_options(arguments)), arguments)
