import os
import subprocess
import sys

import pytest

from tests.conftest import Run
from tests.sources.hub.server import Hub
from tests.support import ROOT


@pytest.fixture
def hub():
    hub = Hub()
    yield hub
    hub.close()


@pytest.fixture
def python(hub, tmp_path):
    """A process of its own, since the Hub's client reads its settings once."""

    def run(*words, **settings):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        ours = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "no_proxy": "*", "PYTHONPATH": path}
        command, environment = [sys.executable, *map(str, words)], {**inherited, **ours, **settings}
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, encoding="utf-8")
        return Run(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def tokcheck(python):
    return lambda *words, **settings: python("-m", "tokcheck", *words, **settings)
