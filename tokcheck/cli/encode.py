"""Print the ids and pieces that each tokenizer gives a text, one above the other."""

import argparse
import sys

from tokcheck.cli.output import as_typed, print_json, print_text, terminal_style
from tokcheck.cli.reporting import add_engine_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a model folder, GGUF or tokenizer file")
    text = parser.add_mutually_exclusive_group(required=True)
    text.add_argument("--text", help="the text; special tokens in it are parsed")
    text.add_argument("--file", help="a file that holds the text, or - for standard input")
    parser.add_argument("--no-special", action="store_true", help="leave out the BOS and EOS that the runtime adds")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print the result")
    add_engine_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    from tokcheck.api.encoding import encode_with_each
    from tokcheck.api.inputs import open_model
    from tokcheck.model.report import SCHEMA
    from tokcheck.model.run import Run
    from tokcheck.report.encodings import render_encodings
    from tokcheck.runtimes.registry import engine_names

    text = _read(arguments.file) if arguments.text is None else as_typed(arguments.text)
    run = Run(engines=engine_names(arguments.engine))
    results = encode_with_each([open_model(path, run) for path in arguments.paths], text, not arguments.no_special)
    if arguments.format == "json":
        print_json({"schema": SCHEMA, "results": results})
    else:
        print_text(render_encodings(results, terminal_style()))
    return 0


def _read(file: str) -> str:
    from tokcheck.model.blob import MemoryBlob
    from tokcheck.readers.text import read_text
    from tokcheck.sources.local import FileBlob

    blob = MemoryBlob("standard input", sys.stdin.buffer.read()) if file == "-" else FileBlob(file)
    return str(read_text(blob, keep_line_ends=True).value)
