import pytest

from tests.compare.declarations import Audit
from tests.compare.planting import Planter
from tokcheck.compare import gate

pytest.register_assert_rewrite("tests.compare.expecting", "tests.compare.rules.files.damage")


@pytest.fixture
def plant(tmp_path):
    return Planter(tmp_path)


@pytest.fixture(autouse=True)
def _rules_keep_their_declarations(monkeypatch, request):
    """Every rule has a test here that makes it fire, so every rule is held to its `fix`, `reads` and `uses`."""
    audit = Audit(gate._faults, hides_parts=not request.node.get_closest_marker("counts_reads"))
    monkeypatch.setattr(gate, "_faults", audit.faults)
    yield
    assert audit.complaints == []
