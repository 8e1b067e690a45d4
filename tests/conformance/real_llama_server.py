"""The real llama-server on a free loopback port, with one thread and a small context."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.request

_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_SECONDS = 120


@contextlib.contextmanager
def llama_server(folder, *flags):
    """Yields the address of the llama-server in `folder`, started with these flags."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        folder / "llama-server",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--offline",
        "--no-warmup",
        "--no-repack",
    ]
    command += ["-t", 1, "-c", 256, "-np", 1, "-fit", "off", *flags]
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as log:
        environment = {"PATH": os.environ["PATH"], "HOME": home, "LLAMA_CACHE": home}
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            wait_for(f"http://127.0.0.1:{port}/health", process, log)
            yield f"http://127.0.0.1:{port}"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # the group holds a router's children too
            process.wait()


def wait_for(url, process, log):
    deadline = time.monotonic() + _SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), _NO_PROXY.open(url, timeout=_SECONDS):
            return
        time.sleep(0.05)
    log.seek(0)
    raise RuntimeError(f"the server did not start:\n{log.read().decode(errors='replace')[-3000:]}")
