from tokcheck.compare.catalog import all_rules
from tokcheck.compare.rule import REGISTRY


def test_no_two_modules_define_a_rule_of_one_name():
    """The catalog keeps one rule for each name, so the other would silently stop running."""
    modules = {rule.name: rule.function.__module__ for rule in all_rules()}
    assert [rule.name for rule in REGISTRY if rule.function.__module__ != modules[rule.name]] == []
