"""`compare` and `fix` are functions, and also the names of subpackages."""

import pytest

from tests.api.host.hosts import run_host


@pytest.mark.parametrize("first", ["pass", "tokcheck.compare, tokcheck.fix"])
def test_a_module_under_a_functions_name_can_be_imported_as(first):
    host = f"""
        import inspect, pickle
        {first}
        import tokcheck.compare.rules.chat.turns as turns
        import tokcheck.fix.assignments as assignments
        print(turns.__name__, assignments.__name__)
        assert inspect.isfunction(tokcheck.compare) and "reference" in inspect.signature(tokcheck.compare).parameters
        assert pickle.loads(pickle.dumps(tokcheck.fix)) is tokcheck.fix
    """
    assert run_host(host).split() == ["tokcheck.compare.rules.chat.turns", "tokcheck.fix.assignments"]
