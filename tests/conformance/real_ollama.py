"""The real Ollama, on a free loopback port and with a store of its own. Tests ask for the `ollama` fixture."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_SECONDS = 120


class RefusedError(Exception):
    """Ollama answered with an error."""


class RealOllama:
    def __init__(self, binary, home, port):
        self.binary, self.home, self.models = binary, home, home / "models"
        self.url = f"http://127.0.0.1:{port}"
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "OLLAMA_MODELS": str(self.models),
            "OLLAMA_HOST": f"127.0.0.1:{port}",
            "OLLAMA_NO_CLOUD": "1",  # or it asks ollama.com for recommendations
            "OLLAMA_CONTEXT_LENGTH": "2048",
        }

    def ask(self, route, body=None):
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + route, data, {"Content-Type": "application/json"})
        try:
            with _NO_PROXY.open(request, timeout=_SECONDS) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            with error:
                raise RefusedError(error.read().decode(errors="replace")) from None

    def create(self, name, modelfile):
        """Runs `ollama create` on a Modelfile, given as a `Path` or as its text. Returns the name."""
        if not isinstance(modelfile, Path):
            text, modelfile = modelfile, self.home / "Modelfile"
            modelfile.write_bytes(text.encode())
        command = [self.binary, "create", name, "-f", modelfile]
        done = subprocess.run(command, env=self.environment, capture_output=True, timeout=_SECONDS)
        if done.returncode:
            raise RefusedError(done.stderr.decode(errors="replace").rpartition("Error: ")[2].strip())
        return name


@contextlib.contextmanager
def serving(binary):
    with tempfile.TemporaryDirectory() as scratch, open(Path(scratch, "log"), "wb") as log:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            server = RealOllama(binary, Path(scratch), probe.getsockname()[1])
        process = subprocess.Popen(
            [binary, "serve"], env=server.environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            _wait_for(server, process)
            yield server
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the group holds its runners too
            process.wait()


def _wait_for(server, process):
    deadline = time.monotonic() + _SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return server.ask("/api/version")
        time.sleep(0.05)
    raise RuntimeError(f"Ollama did not start:\n{(server.home / 'log').read_text(errors='replace')[-3000:]}")


@pytest.fixture(scope="session")
def ollama(ollama_binary):
    with serving(ollama_binary) as server:
        yield server
