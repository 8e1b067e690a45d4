"""Repair what the findings allow. With neither -o nor --in-place, print the plan."""

import argparse

from tokcheck.cli.reporting import add_output_arguments, add_report_arguments, print_report, report_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a model folder, GGUF or tokenizer file")
    parser.add_argument("--from", dest="reference", metavar="REFERENCE", help="take the right values from this model")
    parser.add_argument("--base", action="store_true", help="the reference is an ancestor, so its values are guesses")
    add_output_arguments(parser)
    parser.add_argument("--unsafe", action="store_true", help="also apply edits that rest on a guess")
    add_report_arguments(parser, engines=False)


def run(arguments: argparse.Namespace) -> int:
    from tokcheck.api.fixing import fix

    options = report_options(arguments, "reference", "base", "output", "in_place", "unsafe")
    return print_report(fix(*arguments.paths, **options), arguments)
