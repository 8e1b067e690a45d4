"""Asks a build of llama.cpp whether it loads a model, and whether it renders a chat template."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request

from tests.conformance.real_llama_server import wait_for
from tests.support import ROOT
from tokcheck.runtimes.chat.conversations import CONVERSATIONS

_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def from_scripts(module, call):
    """Prints the value of a call, in a process where the generators can import one another."""
    code = f"import json, {module}; print(json.dumps({module}.{call}, default=str))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "scripts"), str(ROOT)])}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    return json.loads(done.stdout)


def refusal(programs, gguf, has_tensors):
    """The line with which it refuses the file, or None."""
    words = (
        ["llama-bench", "-p", "1", "-n", "0", "-r", "1", "-t", "1", "-v"]
        if has_tensors
        else ["llama-tokenize", "-p", "a"]
    )
    command = [f"{programs}/{words[0]}", "-m", gguf, *words[1:]]
    log = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stderr
    return next((line for line in log.splitlines() if "error loading model" in line), None)


@contextlib.contextmanager
def _serving(programs, gguf):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    flags = ["--host", "127.0.0.1", "--port", str(port), "--jinja", "--no-warmup", "-t", "1", "-c", "256", "-np", "1"]
    command = [f"{programs}/llama-server", "-m", gguf, *flags]
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_for(f"http://127.0.0.1:{port}/health", process, log)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def rendered_questions(programs, gguf, names):
    """Those of the conversations whose last message reaches the prompt."""
    with contextlib.suppress(RuntimeError), _serving(programs, gguf) as url:
        return {name for name in names if _renders(url, CONVERSATIONS[name])}
    return set()


def _renders(url, conversation):
    body = {"messages": conversation.messages, **({"tools": conversation.tools} if conversation.tools else {})}
    request = urllib.request.Request(f"{url}/apply-template", json.dumps(body).encode())
    try:
        with _NO_PROXY.open(request, timeout=60) as reply:
            return conversation.messages[-1]["content"] in json.load(reply)["prompt"]
    except (urllib.error.URLError, ConnectionError):
        return False
