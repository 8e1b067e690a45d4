"""What a child process may spend on one request. Past it the system ends the child, even inside native code."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple


class Allowance(NamedTuple):
    seconds: float  # of processor time, so that a busy machine condemns no file
    memory: int  # in bytes, on top of what the child holds already


@contextmanager
def within(allowance: Allowance | None) -> Iterator[None]:
    with ExitStack() as undo:
        if allowance and sys.platform != "win32":
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, allowance.seconds)
            undo.callback(signal.setitimer, signal.ITIMER_PROF, 0)
            with suppress(OSError, ValueError):  # a lower cap is in force, or this is not Linux
                _cap_memory(allowance.memory, undo)
        yield


def ran_out_of_time(exit_code: int) -> bool:
    return sys.platform != "win32" and exit_code == -signal.SIGPROF


def _cap_memory(more: int, undo: ExitStack) -> None:
    import resource

    with open("/proc/self/statm") as sizes:
        cap = int(sizes.read().split()[5]) * resource.getpagesize() + more
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or cap < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))
        undo.callback(resource.setrlimit, resource.RLIMIT_DATA, (soft, hard))
