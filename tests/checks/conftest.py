import pytest

from tests.compare.planting import Planter

pytest.register_assert_rewrite("tests.checks.damage")


@pytest.fixture
def plant(tmp_path):
    return Planter(tmp_path)
