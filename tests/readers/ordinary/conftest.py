import importlib

import pytest

from tokcheck.compare.catalog import all_rules
from tokcheck.compare.rule import Stage


@pytest.fixture(autouse=True)
def only_rules_about_files(request, monkeypatch):
    """The rest encode hundreds of probes, and a repair runs them three times. `every_rule` keeps them."""
    if "every_rule" not in request.fixturenames:
        rules = [rule for rule in all_rules() if rule.stage is Stage.CONTAINER]
        monkeypatch.setattr(importlib.import_module("tokcheck.compare.runner"), "all_rules", lambda: rules)


@pytest.fixture
def every_rule():
    pass
