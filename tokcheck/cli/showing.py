"""The commands that only print information: `show`, `encode`, `decode`, `rules` and `completion`."""

from __future__ import annotations

import argparse
import sys

from tokcheck.cli.options import add_engine_argument, add_model_argument, add_target_argument
from tokcheck.cli.output import as_typed, is_stdout_a_file, print_document, print_json, print_text, terminal_style
from tokcheck.runtimes.chat.conversations import CONVERSATIONS

_RULE_OPTIONS = ("select", "ignore", "require", "name")
_PATH_METAVARS = (
    "PATH",
    "REFERENCE",
    "CANDIDATE",
    "FILE",
    "FILE_OR_DIR",
    "OUT",
    "REPORT",
    "SCRIPT ARGS",
    "A",
    "B",
    "MAP.json",
)


def add_show_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a model folder, GGUF, tokenizer file or server")
    add_model_argument(parser)
    add_target_argument(parser)
    view = parser.add_mutually_exclusive_group()
    view.add_argument(
        "--token", metavar="TEXT_OR_ID", help="list this token and its leading-space variants; exit 1 if there is none"
    )
    view.add_argument(
        "--chat",
        nargs="?",
        const="",
        metavar="CONVERSATION",
        help="print a conversation as the model receives it, with its token boundaries: a JSON file with messages or "
        f"an OpenAI request, - for standard input, or one of {', '.join(CONVERSATIONS)}",
    )
    view.add_argument("--template", nargs="?", const="", metavar="NAME", help="print the chat template's own text")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print it")


def run_show(arguments: argparse.Namespace) -> int:
    """Print a model's effective settings or its template, look a token up, or render a chat."""
    from tokcheck.api.describing import show
    from tokcheck.model.report import SCHEMA
    from tokcheck.report.overview import render_chat, render_overview, render_template, render_variants
    from tokcheck.report.style import ci_safe

    views = {name: getattr(arguments, name) for name in ("token", "chat", "template", "model", "targets")}
    facts = show(arguments.path, **views)
    if arguments.chat is not None:
        text = render_chat(facts)
    elif arguments.template is not None:
        text = render_template(facts["text"], sys.stdout.isatty())
    elif arguments.token is not None:
        text = render_variants(arguments.token, facts["tokens"])
    else:
        text = render_overview(facts)
    if arguments.format == "json":
        print_json({"schema": SCHEMA, **facts})
    elif arguments.template is not None:
        print_document(text if is_stdout_a_file() else ci_safe(text))
    else:
        print_text(ci_safe(text))
    return 1 if arguments.token is not None and not facts["tokens"] else 0


def add_encode_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a model folder, GGUF, tokenizer file or server")
    add_model_argument(parser)
    text = parser.add_mutually_exclusive_group(required=True)
    text.add_argument("--text", help="the text; special tokens in it are parsed")
    text.add_argument("--file", help="a file that holds the text, or - for standard input")
    parser.add_argument("--no-special", action="store_true", help="leave out the BOS and EOS that the runtime adds")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print the result")
    add_engine_argument(parser)


def run_encode(arguments: argparse.Namespace) -> int:
    """Print the ids and pieces that each tokenizer gives a text, one above the other."""
    from tokcheck.api.encoding import encode_with_each
    from tokcheck.api.inputs import open_model
    from tokcheck.model.report import SCHEMA
    from tokcheck.model.run import Run
    from tokcheck.report.encodings import render_encodings
    from tokcheck.runtimes.registry import engine_names

    text = _read(arguments.file) if arguments.text is None else as_typed(arguments.text)
    run = Run(engines=engine_names(arguments.engine), model=arguments.model)
    results = encode_with_each([open_model(path, run) for path in arguments.paths], text, not arguments.no_special)
    if arguments.format == "json":
        print_json({"schema": SCHEMA, "results": results})
    else:
        print_text(render_encodings(results, terminal_style()))
    return 0


def add_decode_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="a model folder, GGUF, tokenizer file or server")
    add_model_argument(parser)
    parser.add_argument("--ids", required=True, help="such as 1,2,3 or '[1, 2, 3]', or - for standard input")
    parser.add_argument("--skip-special", action="store_true", help="leave special tokens out, as a server does")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="how to print the result")
    add_engine_argument(parser)


def run_decode(arguments: argparse.Namespace) -> int:
    """Print the text that each tokenizer makes of some ids, one above the other."""
    from tokcheck.api.encoding import decode_with_each, parse_ids
    from tokcheck.api.inputs import open_model
    from tokcheck.model.report import SCHEMA
    from tokcheck.model.run import Run
    from tokcheck.report.encodings import render_decodings
    from tokcheck.runtimes.registry import engine_names

    ids = parse_ids(_read("-") if arguments.ids == "-" else arguments.ids)
    run = Run(engines=engine_names(arguments.engine), model=arguments.model)
    results = decode_with_each([open_model(path, run) for path in arguments.paths], ids, arguments.skip_special)
    if arguments.format == "json":
        print_json({"schema": SCHEMA, "results": results})
    else:
        print_text(render_decodings(results, terminal_style()))
    return 0


def _read(file: str) -> str:
    from tokcheck.model.blob import MemoryBlob
    from tokcheck.readers.text import read_text
    from tokcheck.sources.local import FileBlob

    blob = MemoryBlob("standard input", sys.stdin.buffer.read()) if file == "-" else FileBlob(file)
    return str(read_text(blob, keep_line_ends=True).value)


def add_rules_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the rule to explain")
    parser.add_argument("--format", choices=("text", "json", "markdown"), default="text", help="how to print them")


def run_rules(arguments: argparse.Namespace) -> int:
    """List the rules, or explain one."""
    from tokcheck.api import describing
    from tokcheck.compare.catalog import all_rules, rule_named
    from tokcheck.model.report import SCHEMA
    from tokcheck.report import rule_docs

    rules = [rule_named(arguments.name)] if arguments.name else all_rules()
    if arguments.format == "json":
        print_json({"schema": SCHEMA, "rules": describing.rules(arguments.name)})
    elif arguments.format == "markdown":
        print_document(rule_docs.render_reference(rules))
    else:
        print_text(rule_docs.render_rule(rules[0]) if arguments.name else rule_docs.render_list(rules))
    return 0


def add_completion_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell that will read the script")


def run_completion(arguments: argparse.Namespace) -> int:
    """Print a completion script for a shell."""
    import shtab

    from tokcheck.compare.catalog import all_rules

    parser = arguments.whole_parser
    _describe_values(parser, sorted(rule.name for rule in all_rules()), shtab.FILE)
    print_document(shtab.complete(parser, arguments.shell) + "\n")
    return 0


def _describe_values(parser: argparse.ArgumentParser, rules: list[str], files: object) -> None:
    """Tells shtab what each option takes. `build_parser` does not, because listing the rules would slow `--help`."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                _describe_values(command, rules, files)
        elif action.dest in _RULE_OPTIONS:
            action.choices = rules
        elif action.dest == "chat":
            action.choices = list(CONVERSATIONS)
        elif action.metavar in _PATH_METAVARS or action.dest == "file":
            vars(action)["complete"] = files
        elif action.choices:
            action.choices = [choice for choice in action.choices if choice]
