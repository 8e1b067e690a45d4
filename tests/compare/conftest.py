import pytest

from tests.compare.planting import Planter

pytest.register_assert_rewrite("tests.compare.expecting", "tests.compare.rules.files.damage")


@pytest.fixture
def plant(tmp_path):
    return Planter(tmp_path)
