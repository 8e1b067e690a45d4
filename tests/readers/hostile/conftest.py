import pytest


@pytest.fixture(autouse=True, scope="module")
def empty_ollama_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OLLAMA_MODELS", str(tmp_path_factory.mktemp("store")))
        yield
