"""Take back the last in-place fix, also one that was interrupted."""

import argparse

from tokcheck.cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="the file or folder that was fixed in place")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print the result")


def run(arguments: argparse.Namespace) -> int:
    from tokcheck.fix.store import undo
    from tokcheck.model.display import escape, listing
    from tokcheck.model.report import SCHEMA
    from tokcheck.report.style import inert

    written = undo(arguments.path)
    if arguments.format == "json":
        print_json({"schema": SCHEMA, "ok": True, "written": written.paths, "notices": written.notices})
    else:
        for line in (*written.notices, f"restored {listing(written.paths or [arguments.path], 8)}"):
            print(inert(escape(line)))
    return 0
