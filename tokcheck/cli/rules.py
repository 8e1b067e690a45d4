"""List the rules, or explain one."""

import argparse

from tokcheck.cli.output import print_json, print_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the rule to explain")
    parser.add_argument("--format", choices=("text", "json", "markdown"), default="text", help="how to print them")


def run(arguments: argparse.Namespace) -> int:
    from tokcheck.compare.catalog import all_rules, rule_named
    from tokcheck.model.report import SCHEMA
    from tokcheck.report import rule_docs

    rules = [rule_named(arguments.name)] if arguments.name else all_rules()
    if arguments.format == "json":
        described = [
            {"name": r.name, "stage": r.stage.name.lower(), "needs_reference": r.paired, "description": r.description}
            for r in rules
        ]
        print_json({"schema": SCHEMA, "rules": described})
    elif arguments.format == "markdown":
        print_text(rule_docs.render_reference(rules))
    else:
        print_text(rule_docs.render_rule(rules[0]) if arguments.name else rule_docs.render_list(rules))
    return 0
