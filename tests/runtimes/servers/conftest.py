import pytest


@pytest.fixture
def serve(monkeypatch):
    """Starts a stand-in, and stops it after the test."""
    for name in ("TOKCHECK_API_KEY", "LLAMA_API_KEY", "VLLM_API_KEY", "TOKCHECK_SERVER_TIMEOUT"):
        monkeypatch.delenv(name, raising=False)
    started = []

    def start(stand_in):
        started.append(stand_in.start())
        return stand_in

    yield start
    for stand_in in started:
        stand_in.stop()
