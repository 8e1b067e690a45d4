"""What a child process may spend on one request. Past it the system ends the child, even inside native code."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

# Exit statuses on Windows, which has no signals. The first is our own choice.
_WINDOWS_OUT_OF_TIME, _WINDOWS_ABORT, _WINDOWS_FIRST_FAULT = 124, 3, 0xC0000000
# Room for Python, the libraries and the tokenizers that a child holds already.
_RESIDENT_BYTES = 1 << 29


class Allowance(NamedTuple):
    seconds: float  # of processor time, so that a busy machine condemns no file
    memory: int | None = None  # in bytes, on top of what the child holds already


@contextmanager
def within(allowance: Allowance | None) -> Iterator[None]:
    with ExitStack() as undo:
        if allowance:
            _cap_time(allowance.seconds, undo)
        if allowance and allowance.memory and sys.platform == "linux":
            with suppress(OSError):  # /proc is not mounted
                _cap_memory(allowance.memory, undo)
        yield


def ran_out_of_time(status: int) -> bool:
    return status == (_WINDOWS_OUT_OF_TIME if sys.platform == "win32" else -signal.SIGPROF)


def has_crashed(status: int) -> bool:
    """Whether the child's own code ended it, as opposed to a user, a job scheduler or the system."""
    if sys.platform == "win32":
        return status == _WINDOWS_ABORT or status >= _WINDOWS_FIRST_FAULT
    return -status in (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGTRAP)


def is_memory_short(allowance: Allowance) -> bool:
    """Whether the user's own limit (`ulimit`) may be reached before the allowance, and so by a healthy model."""
    if sys.platform == "win32":
        return False
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(
        limit != resource.RLIM_INFINITY and limit < (allowance.memory or 0) + _RESIDENT_BYTES for limit in limits
    )


def _cap_time(seconds: float, undo: ExitStack) -> None:
    if sys.platform == "win32":
        finished = threading.Event()
        threading.Thread(target=_exit_at, args=(time.process_time() + seconds, finished), daemon=True).start()
        undo.callback(finished.set)
    else:
        # The child inherits from its host whether the signal is ignored or blocked.
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
        signal.setitimer(signal.ITIMER_PROF, seconds)
        undo.callback(signal.setitimer, signal.ITIMER_PROF, 0)


def _exit_at(processor_time: float, finished: threading.Event) -> None:
    while not finished.wait(0.1):
        if time.process_time() > processor_time:
            os._exit(_WINDOWS_OUT_OF_TIME)


def _cap_memory(more: int, undo: ExitStack) -> None:
    import resource

    with open("/proc/self/statm") as sizes:
        cap = int(sizes.read().split()[5]) * resource.getpagesize() + more
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if soft == resource.RLIM_INFINITY or cap < soft:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, hard))
        undo.callback(resource.setrlimit, resource.RLIMIT_DATA, (soft, hard))
