"""Records what the real vLLM answers in each set-up of tests/runtimes/servers/vllm_setups.py.

Usage: python -m scripts.record_vllm PATH_OF_THE_VLLM_COMMAND [SETUP...]

The set-ups with an engine need a build of vLLM for this computer, such as its CPU build. The others run on any.
Run this again after a change to the conversations, or to the requests that tokcheck makes of them.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import urllib3

import tokcheck
from tests.runtimes.servers.stand_ins import VLLM_REPLIES, StandIn, request_key
from tests.runtimes.servers.vllm_setups import SETUPS

_ENVIRONMENT = {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1", "VLLM_CPU_KVCACHE_SPACE": "1"}
_SECONDS_TO_START = 300
# The stand-in works out the ids of plain texts, so a few are enough to hold it to the real replies.
_MOST_TEXTS = 4


@contextmanager
def running(command, setup):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    mode = ["serve", "ferry", "--enforce-eager"] if setup.has_engine else ["launch", "render", "ferry"]
    words = [command, *mode, "--host", "127.0.0.1", "--port", str(port), *setup.flags]
    with subprocess.Popen(words, env=os.environ | _ENVIRONMENT, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(url, process)
            yield url
        finally:
            process.terminate()


def wait_for(url, process):
    deadline = time.monotonic() + _SECONDS_TO_START
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(urllib3.exceptions.HTTPError):
            urllib3.request("GET", f"{url}/version", retries=False)
            return
        time.sleep(1)
    sys.exit("vLLM did not start")


class Recorder(StandIn):
    def __init__(self, upstream):
        super().__init__()
        self.upstream, self.replies, self.texts = upstream, {}, 0

    def answer(self, path, body, headers):
        reply = urllib3.request("GET" if body is None else "POST", self.upstream + path, json=body, timeout=120)
        is_text = body is not None and "messages" not in body
        self.texts += is_text
        if not is_text or self.texts <= _MOST_TEXTS:
            entry = {"route": path, "status": reply.status, "reply": reply.json()}
            if is_text:
                entry["request"] = body
            elif body:
                entry["reply"].pop("token_strs", None)  # they follow from the ids, and would treble the file
            self.replies[request_key(path, body)] = entry
        return reply.status, reply.data


def record(command, setup):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # so that no reply holds a path of this computer
        source = setup.source(Path("ferry"))
        with running(command, setup) as url:
            recorder = Recorder(url).start()
            tokcheck.check(recorder.url)
            tokcheck.compare(source, recorder.url)
            recorder.stop()
        os.chdir(VLLM_REPLIES.parent)
    return recorder.replies


if __name__ == "__main__":
    vllm = os.path.abspath(sys.argv[1])
    for name in sys.argv[2:] or SETUPS:
        kept = [line for line in VLLM_REPLIES.read_text("utf-8").splitlines(True) if json.loads(line)["setup"] != name]
        entries = ({"setup": name, "key": key, **entry} for key, entry in record(vllm, SETUPS[name]).items())
        lines = [json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries]
        VLLM_REPLIES.write_text("".join([*kept, *lines]), "utf-8")
