"""What keeps the source easy to change: no circle of imports, and an engine that knows no rule by name."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter

from tests.support import ROOT
from tokcheck.compare.catalog import all_rules

SOURCES = {path: path.read_text("utf-8") for path in (ROOT / "tokcheck").rglob("*.py")}


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports_of(text, modules):
    """Also those inside functions, and those for type checking."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (member if member in modules else node.module for member in members)


def test_no_modules_import_each_other():
    modules = set(map(module_of, SOURCES))
    graph = {module_of(path): modules.intersection(imports_of(text, modules)) for path, text in SOURCES.items()}
    assert set(TopologicalSorter(graph).static_order()) == modules


def test_no_rule_is_named_outside_the_rules():
    names = re.compile(rf"(?<![\w-])(?:{'|'.join(rule.name for rule in all_rules())})(?![\w-])")
    by_part_of_name = re.compile(r"rule\.name\.(?:starts|ends)with|\" in [\w.]*rule\.name")
    outside = {path: text for path, text in SOURCES.items() if ROOT / "tokcheck/compare/rules" not in path.parents}
    found = {module_of(path): names.findall(text) + by_part_of_name.findall(text) for path, text in outside.items()}
    assert {module: names for module, names in found.items() if names} == {}


def test_a_public_class_name_has_one_meaning():
    names = Counter(name for text in SOURCES.values() for name in re.findall(r"(?m)^class ([A-Z]\w*)", text))
    assert [name for name, count in names.items() if count > 1] == []
