"""The `export` command."""

from __future__ import annotations

import argparse

from tokcheck.cli.output import print_json, print_text, terminal_style
from tokcheck.exporting.targets import TARGETS


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a model folder, GGUF or tokenizer file")
    parser.add_argument("--to", required=True, choices=TARGETS, help="the format to write")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="a file, or a new or empty folder")
    parser.add_argument("--inexact", action="store_true", help="write the nearest that the format can hold")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print the result")


def run_export(arguments: argparse.Namespace) -> int:
    """Write a tokenizer in another format if it behaves the same, a chat format for Ollama, or test vectors."""
    from tokcheck.api.exporting import export
    from tokcheck.report.text import render_export

    report = export(arguments.source, arguments.to, arguments.output, inexact=arguments.inexact)
    if arguments.format == "json":
        print_json(report.to_dict())
    else:
        print_text(render_export(report, terminal_style()))
    return report.exit_status
