import shutil

import pytest

from tests.support import FIXTURES


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory, with a source folder, a good GGUF and one with three faults."""
    root = tmp_path / "pro[j]ect"
    shutil.copytree(FIXTURES / "bpe", root / "bpe")
    for name in ("bpe.gguf", "bpe-faulty.gguf"):
        shutil.copy(FIXTURES / name, root)
    monkeypatch.chdir(root)
    return root
