"""Report what the candidates get wrong, taking the reference as right."""

import argparse

from tokcheck.cli.reporting import add_report_arguments, print_report, report_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", metavar="REFERENCE", help="a model folder, GGUF or tokenizer file")
    parser.add_argument("candidates", metavar="CANDIDATE", nargs="+", help="what was made from it")
    add_report_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from tokcheck.api.judging import compare

    return print_report(compare(arguments.reference, *arguments.candidates, **report_options(arguments)), arguments)
