"""Print a tokenizer's effective settings, look a token up, or render a chat."""

import argparse

from tokcheck.cli.output import print_json, print_text
from tokcheck.runtimes.chat.conversations import CONVERSATIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a model folder, GGUF or tokenizer file")
    view = parser.add_mutually_exclusive_group()
    view.add_argument(
        "--token", metavar="TEXT_OR_ID", help="list this token and its leading-space variants; exit 1 if there is none"
    )
    view.add_argument(
        "--chat",
        nargs="?",
        const="",
        choices=("", *CONVERSATIONS),
        metavar="CONVERSATION",
        help=f"print a rendered conversation with its token boundaries: {', '.join(CONVERSATIONS)}",
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print it")


def run(arguments: argparse.Namespace) -> int:
    from tokcheck.api import showing
    from tokcheck.api.inputs import open_model
    from tokcheck.model.report import SCHEMA
    from tokcheck.report.overview import render_chat, render_overview, render_variants
    from tokcheck.report.style import inert

    model = open_model(arguments.path)
    if arguments.chat is not None:
        facts = showing.chat(model, arguments.chat)
        text = render_chat(facts)
    elif arguments.token is None:
        facts = showing.overview(model)
        text = render_overview(facts)
    else:
        facts = {"path": model.path, "tokens": showing.token_variants(model, arguments.token)}
        text = render_variants(arguments.token, facts["tokens"])
    if arguments.format == "json":
        print_json({"schema": SCHEMA, **facts})
    else:
        print_text(inert(text))
    return 1 if arguments.token is not None and not facts["tokens"] else 0
