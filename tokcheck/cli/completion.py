"""Print a completion script for a shell."""

import argparse

from tokcheck.cli.output import print_text

_RULE_OPTIONS = ("select", "ignore", "require", "name")
_PATH_METAVARS = ("PATH", "REFERENCE", "CANDIDATE", "FILE", "FILE_OR_DIR", "OUT", "REPORT", "SCRIPT ARGS")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell that will read the script")


def run(arguments: argparse.Namespace) -> int:
    import shtab

    from tokcheck.cli import build_parser
    from tokcheck.compare.catalog import all_rules

    parser = build_parser()
    _describe_values(parser, sorted(rule.name for rule in all_rules()), shtab.FILE)
    print_text(shtab.complete(parser, arguments.shell) + "\n")
    return 0


def _describe_values(parser: argparse.ArgumentParser, rules: list[str], files: object) -> None:
    """Only here, since listing the rules imports all of them, which `--help` must not wait for."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                _describe_values(command, rules, files)
        elif action.dest in _RULE_OPTIONS:
            action.choices = rules
        elif action.metavar in _PATH_METAVARS or action.dest == "file":
            vars(action)["complete"] = files
        elif action.choices:
            action.choices = [choice for choice in action.choices if choice]
