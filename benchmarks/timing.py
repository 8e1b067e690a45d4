"""Times whole processes. Jobs take turns within one run, so that their ratios hold on a busy machine too."""

import os
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

CORPUS = Path(os.environ.get("TOKCHECK_CORPUS") or Path(__file__).resolve().parents[2] / "shared" / "corpus")
CACHE = Path(os.environ.get("TOKCHECK_DEV_CACHE") or "~/.cache/tokcheck-dev").expanduser()
TOKCHECK = [sys.executable, "-m", "tokcheck"]
MB = 10**6
# An installed package has its bytecode, so the first round may write it.
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # the peak of the largest process

    def __str__(self):
        return f"{self.seconds:6.2f} s {self.megabytes:5.0f} MB"


def measure(*command):
    start = time.perf_counter()
    process = _start(command)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):  # 1 means findings
        sys.exit(f"failed: {' '.join(map(str, command))[:300]}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / MB)


def medians(jobs, rounds):
    """A job is a list of commands, run one after another."""
    costs = [[[measure(*command) for command in job] for job in jobs] for _ in range(rounds)]
    return [
        Cost(
            statistics.median(sum(cost.seconds for cost in run) for run in runs),
            max(cost.megabytes for run in runs for cost in run),
        )
        for runs in zip(*costs, strict=True)
    ]


def megabytes_with_children(*command):
    """The peak of a process and its children together, sampled. Linux only."""
    process, peak = _start(command), 0
    waiter = threading.Thread(target=process.wait)
    waiter.start()
    while waiter.is_alive():
        with suppress(OSError):
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            # Until a new child has started its own program, it shows its parent's command and memory.
            parent = Path(f"/proc/{process.pid}/cmdline").read_bytes()
            children = [pid for pid in children if Path(f"/proc/{pid}/cmdline").read_bytes() != parent]
            pages = [int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in (process.pid, *children)]
            peak = max(peak, sum(pages) * os.sysconf("SC_PAGE_SIZE"))
        time.sleep(0.005)
    return peak / MB


def smollm2_pair():
    """The folder and its Q4_K_M, as the conformance tests leave them."""
    conversion = next(CACHE.glob("quantized/*/SmolLM2-135M-Instruct-Q4_K_M.gguf"), None)
    if conversion is None:
        sys.exit("run `make conformance` first")
    return CACHE / "hub/weights/HuggingFaceTB/SmolLM2-135M-Instruct", conversion


def _start(command):
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=_ENVIRONMENT)
