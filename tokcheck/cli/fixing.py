"""The commands that write: `fix`, `set` and `undo`."""

from __future__ import annotations

import argparse

from tokcheck.cli.options import (
    DATA_OPTIONS,
    add_data_arguments,
    add_output_arguments,
    add_report_arguments,
    print_report,
    report_options,
)
from tokcheck.cli.output import as_typed, print_error, print_json, print_text, progress_display

_KEYS = """keys:
  eos=TOKEN             also bos, eot, eom, unk, sep, pad, mask and fim_*; a TOKEN is its text or id
  stops=TOKEN,TOKEN     every token that ends generation
  add_bos=false         also add_eos, add_space_prefix and ignore_merges
  pre=llama-bpe         how a BPE GGUF splits text
  chat_template=@FILE   or chat_template.NAME; @FILE reads the value from a file
  token.ID=TEXT         a token's text, as stored
  type.TOKEN=control    or normal, user_defined, unknown, unused, byte
  general.name=Tiny     any GGUF key; KEY:float32=1e6 gives the type of a new one
  config.json:KEY=1     any key of a folder's JSON files

An empty value deletes the key. With neither -o nor --in-place, the plan is printed."""


def add_fix_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a model folder, GGUF or tokenizer file")
    parser.add_argument("--from", dest="reference", metavar="REFERENCE", help="take the right values from this model")
    parser.add_argument("--base", action="store_true", help="the reference is an ancestor, so its values are guesses")
    add_output_arguments(parser)
    parser.add_argument("--unsafe", action="store_true", help="also apply edits that rest on a guess, and drop rows")
    add_data_arguments(parser, "leave the model alone, and clean this training set")
    add_report_arguments(parser, engines=False)


def run_fix(arguments: argparse.Namespace) -> int:
    """Repair what the findings allow. With neither -o nor --in-place, print the plan."""
    from tokcheck.api.fixing import fix

    options = report_options(arguments, "reference", "base", "output", "in_place", "unsafe", *DATA_OPTIONS)
    return print_report(fix(*arguments.paths, **options, _progress=progress_display()), arguments)


def add_set_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _KEYS, argparse.RawDescriptionHelpFormatter
    parser.add_argument("path", metavar="PATH", help="a model folder, GGUF or tokenizer file")
    parser.add_argument("assignments", metavar="KEY=VALUE", nargs="+", help="applied in this order")
    add_output_arguments(parser)
    add_report_arguments(parser, engines=False)


def run_set(arguments: argparse.Namespace) -> int:
    """Change values by hand, refusing any that would not load."""
    from tokcheck.api.fixing import set_values

    words, options = list(map(as_typed, arguments.assignments)), report_options(arguments, "output", "in_place")
    report = set_values(arguments.path, *words, **options, _progress=progress_display())
    return print_report(report, arguments)


def add_undo_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", help="what was fixed in place: files, folders or globs, as given to fix"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print the result")


def run_undo(arguments: argparse.Namespace) -> int:
    """Take back the last in-place fix, also one that was interrupted."""
    from tokcheck.api.fixing import undo
    from tokcheck.model.display import escape, listing
    from tokcheck.model.report import SCHEMA
    from tokcheck.report.style import ci_safe

    report = undo(*arguments.paths, _progress=progress_display())
    for failure in report.errors:
        print_error(failure.path, failure.message)
    if arguments.format == "json":
        success = {"schema": SCHEMA, "ok": True, "written": report.written, "notices": report.notices}
        print_json(report.to_dict() if report.errors else success)
    else:
        restored = [f"restored {listing(report.written, 8)}"] if report.written else []
        for line in (*report.notices, *restored):
            print_text(ci_safe(escape(line)) + "\n")
    return 2 if report.errors else 0
