"""Every public function has an example in its docstring, and it runs."""

import doctest
import inspect

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder

PUBLIC = [getattr(tokcheck, name) for name in tokcheck.__all__ if not name.startswith("_")]
WITH_EXAMPLES = [it for it in PUBLIC if inspect.isfunction(it) or ">>>" in it.__doc__]


@pytest.mark.parametrize("public", WITH_EXAMPLES, ids=lambda it: it.__name__)
def test_the_example_runs(public, tmp_path, monkeypatch):
    monkeypatch.chdir(copy_folder(FIXTURES, tmp_path / "fixtures").parent)
    example = doctest.DocTestParser().get_doctest(public.__doc__, {"tokcheck": tokcheck}, public.__name__, None, None)
    results = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example)
    assert (results.failed, results.attempted > 0) == (0, True)


@pytest.mark.parametrize("name", ["compare", "check", "fix", "set_values", "guard"])
def test_the_shared_options_are_listed(name):
    assert {"select", "ignore", "require", "fail_on", "config", "baseline"} <= set(
        inspect.signature(getattr(tokcheck, name)).parameters
    )
