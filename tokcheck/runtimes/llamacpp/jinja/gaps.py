"""Finds what Python's Jinja has and this engine lacks anywhere in a template, also in branches that are not taken."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from jinja2 import filters, tests

from tokcheck.knowledge.llamacpp_jinja import FILTER_ALIASES, METHODS, TESTS
from tokcheck.runtimes.llamacpp.jinja.errors import EngineError
from tokcheck.runtimes.llamacpp.jinja.parser import Node

_KNOWN = frozenset().union(*(names for kind, names in METHODS.items() if kind not in ("none", "undefined")))
# Any other name after a dot may be a macro that the template has stored in an object.
_PYTHON_METHODS = frozenset((*dir(str), *dir(list), *dir(dict), "cycle", "changed"))


def gaps_in(tree: Any) -> Iterator[EngineError]:
    if isinstance(tree, Node):
        if gap := _gap(tree):
            yield EngineError(*gap, tree.line)
        tree = tree.parts
    for part in tree:
        if isinstance(part, list | tuple):
            yield from gaps_in(part)


def _gap(node: Node) -> tuple[str, str] | None:
    if node.kind == "invalid":
        return node.parts[0], "parentheses"
    if node.kind == "test" and node.parts[1] in tests.TESTS and node.parts[1] not in TESTS:
        return f"the test `{node.parts[1]}`", f"test {node.parts[1]}"
    if node.kind == "filter" and node.parts[1] in filters.FILTERS:
        noun, name, arguments = "filter", FILTER_ALIASES.get(node.parts[1], node.parts[1]), node.parts[2]
    elif node.kind == "call" and node.parts[0].kind == "attribute" and node.parts[0].parts[1] in _PYTHON_METHODS:
        noun, name, arguments = "method", node.parts[0].parts[1], node.parts[1]
    else:
        return None
    if name == "replace" and len(arguments) > 2 and arguments[2].kind in ("constant", "keyword"):
        return "`replace` with a count", "replace with a count"
    if name in ("startswith", "endswith") and arguments and arguments[0].kind == "tuple":
        return f"`{name}` with a tuple", f"arguments of {name}"
    return None if name in _KNOWN else (f"the {noun} `{name}`", name)
