"""Take back the last in-place fix, also one that was interrupted."""

import argparse

from tokcheck.cli.output import print_error, print_json, print_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", help="what was fixed in place: files, folders or globs, as given to fix"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print the result")


def run(arguments: argparse.Namespace) -> int:
    from tokcheck.api.undoing import undo_each
    from tokcheck.model.display import escape, listing
    from tokcheck.model.report import SCHEMA
    from tokcheck.report.style import inert

    report = undo_each(arguments.paths)
    for failure in report.errors:
        print_error(failure.path, failure.message)
    if arguments.format == "json":
        success = {"schema": SCHEMA, "ok": True, "written": report.written, "notices": report.notices}
        print_json(report.to_dict() if report.errors else success)
    else:
        restored = [f"restored {listing(report.written, 8)}"] if report.written else []
        for line in (*report.notices, *restored):
            print_text(inert(escape(line)) + "\n")
    return 2 if report.errors else 0
