import pytest

from tests.compare.rules.weights.models import random_weights, write_folder


@pytest.fixture
def weights():
    return random_weights()


@pytest.fixture
def source(tmp_path):
    return write_folder(tmp_path / "source", random_weights())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "fixed"
