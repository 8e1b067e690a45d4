"""The `map` command."""

from __future__ import annotations

import argparse

from tokcheck.cli.output import print_json, print_text, terminal_style


def add_map_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a model folder, GGUF or tokenizer file; the target, when drafting")
    parser.add_argument("b", metavar="B", help="another; the draft, when drafting")
    parser.add_argument("-o", "--output", metavar="MAP.json", help="save the result, with B's id for each id of A")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print the result")


def run_map(arguments: argparse.Namespace) -> int:
    """Map one vocabulary to another, and say whether the models can draft, merge or share ids."""
    from tokcheck.api.mapping import map_ids
    from tokcheck.report.mapping import render_map

    result = map_ids(arguments.a, arguments.b, output=arguments.output)
    if arguments.format == "json":
        print_json(result.to_dict())
    else:
        print_text(render_map(result, terminal_style(), arguments.output))
    return 0
