"""Report what the candidates get wrong, taking the reference as right."""

import argparse

from tokcheck.cli.reporting import add_report_arguments, add_scan_argument, print_report, report_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reference", metavar="REFERENCE", help="a model folder, GGUF or tokenizer file")
    parser.add_argument(
        "candidates", metavar="CANDIDATE", nargs="*", help="what was made from it; a folder or glob of quants too"
    )
    parser.add_argument(
        "--base", action="store_true", help="the reference is an ancestor; a model named alone is held to its own"
    )
    parser.add_argument("--corpus", metavar="FILE_OR_DIR", help="also measure the difference on text, JSON or CSV")
    parser.add_argument("--corpus-field", metavar="NAME", help="the JSON key or CSV column that holds the text")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="processes that encode the corpus")
    add_scan_argument(parser)
    add_report_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from tokcheck.api.checking import compare

    options = report_options(arguments, "base", "corpus", "corpus_field", "jobs")
    return print_report(compare(arguments.reference, *arguments.candidates, **options), arguments)
