"""The options that several commands share, and how they become the library's arguments."""

from __future__ import annotations

import argparse

from tokcheck.cli.output import FORMATS, print_formatted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from tokcheck.model.report import Report

DATA_OPTIONS = ("data", "data_field", "max_length", "assistant_only")


def add_report_arguments(parser: argparse.ArgumentParser, engines: bool = True) -> None:
    parser.add_argument("--format", choices=FORMATS, default="text", help="how to print the report")
    parser.add_argument("-v", "--verbose", action="store_true", help="list notes and every skipped rule too")
    parser.add_argument("--fail-on", choices=("error", "warning", "note"), help="the lowest severity that exits 1")
    for flag, purpose in (
        ("--select", "report only these rules"),
        ("--ignore", "leave these rules out"),
        ("--require", "exit 2 if one of these rules is skipped"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar="RULES", help=f"{purpose} (comma-separated)")
    add_target_argument(parser)
    parser.add_argument("--baseline", metavar="REPORT", help="a saved JSON report: fail only on what is new")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--config", metavar="FILE", help="read this, not the nearest tokcheck.toml or pyproject.toml")
    source.add_argument("--no-config", action="store_true", help="read no configuration")
    if engines:
        add_engine_argument(parser)


def add_target_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--for",
        dest="targets",
        action="append",
        default=[],
        metavar="NAME[@VERSION]",
        help="judge for this runtime: llama.cpp, ollama, transformers, vllm, sglang or mlx-lm, as in llama.cpp@b9222; "
        "may be repeated",
    )


def add_engine_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        action="append",
        default=[],
        choices=("llama.cpp", "transformers"),
        help="encode GGUFs, or folders, with the real library; give it twice for both",
    )


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model", metavar="NAME", help="which of a server's models; its API key goes in TOKCHECK_API_KEY"
    )


def add_data_arguments(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--data", metavar="FILE_OR_DIR", help=f"{purpose}: JSON, CSV or Parquet, also compressed")
    parser.add_argument("--data-field", metavar="NAME", help="the field that holds each row's text or messages")
    parser.add_argument("--max-length", type=int, metavar="N", help="the length to which the trainer cuts rows")
    parser.add_argument("--assistant-only", action="store_true", help="the loss is on the assistant's turns alone")


def add_scan_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scan-weights", action="store_true", help="read and compare every weight, not a sample")


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="write a copy; OUT is a folder if it ends in / or for folders, splits or many inputs",
    )
    where.add_argument("--in-place", action="store_true", help="rewrite the input; `tokcheck undo` takes it back")


def report_options(arguments: argparse.Namespace, *own: str) -> dict[str, Any]:
    from tokcheck.api.configuration import find_configuration

    config = find_configuration() if arguments.config is None and not arguments.no_config else arguments.config
    names = ("select", "ignore", "require", "fail_on", "baseline", "targets", "engine", "scan_weights", "model", *own)
    return {name: getattr(arguments, name) for name in names if name in arguments} | {"config": config}


def print_report(report: Report, arguments: argparse.Namespace) -> int:
    is_plan = "in_place" in arguments and not arguments.in_place and arguments.output is None
    print_formatted(report, arguments.format, arguments.verbose, is_plan)
    return report.exit_status
