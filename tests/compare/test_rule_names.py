from tests.compare.declarations import can_repair
from tests.support import ROOT
from tokcheck.compare.catalog import all_rules
from tokcheck.compare.rule import REGISTRY
from tokcheck.compare.rules.training.view import RULE_BY_FLAW


def test_no_two_modules_define_a_rule_of_one_name():
    """The catalog keeps one rule for each name, so the other would silently stop running."""
    modules = {rule.name: rule.function.__module__ for rule in all_rules()}
    assert [rule.name for rule in REGISTRY if rule.function.__module__ != modules[rule.name]] == []


def test_every_released_rule_keeps_its_name():
    released = (ROOT / "tests/compare/released_rules.txt").read_text().split()
    assert len(released) == 251
    assert set(released) <= {rule.name for rule in all_rules()}


def test_a_rule_declares_a_repair_exactly_if_its_code_can_offer_one():
    """A rule about a training set is repaired by the cleaned copy, and not by edits of its own."""
    able = {rule.name for rule in all_rules() if can_repair(rule.function)}.union(RULE_BY_FLAW.values())
    assert able == {rule.name for rule in all_rules() if rule.fix != "never"}
