"""The child process's side of `worker`: it answers the parent's calls, within limits on time and memory."""

from __future__ import annotations

import gc
import importlib
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from tokcheck.model.errors import RunawayError, TokcheckError, WorkerError, internal_error

# All that the child writes after this line is pickled: first why it cannot start, or None, then a reply to each call.
GREETING = b"\0tokcheck worker\0\n"

# Exit statuses on Windows, which has no signals. The first is our own choice.
_WINDOWS_OUT_OF_TIME, _WINDOWS_ABORT, _WINDOWS_FIRST_FAULT = 124, 3, 0xC0000000
_WINDOWS_ILLEGAL_INSTRUCTION = 0xC000001D
# Room for Python, the libraries and the tokenizers that a child holds already.
_RESIDENT_BYTES = 1 << 29


class Allowance(NamedTuple):
    seconds: float  # of processor time, so that a busy machine does not make a healthy file fail
    memory: int | None = None  # in bytes, on top of what the child holds already


def serve(modules: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    warnings.simplefilter("ignore")  # under PYTHONWARNINGS=error a library's warning would look like a refusal
    replies = _take_standard_output()
    _send(replies, _import_all(modules))
    gc.freeze()
    objects: dict[int, tuple[bool, Any]] = {}
    while True:
        try:
            released, (action, handle, name, arguments, allowance) = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            os._exit(0)
        for old in released:
            objects.pop(old, None)
        if action == "build":
            objects[handle] = _attempt(partial(_build, name, arguments), allowance)
            continue
        is_built, target = objects[handle]
        _send(replies, _attempt(partial(_call, target, name, arguments), allowance) if is_built else (False, target))


def _take_standard_output() -> BinaryIO:
    """Keeps the pipe to the parent for replies, and discards whatever libraries print from now on."""
    replies = os.fdopen(os.dup(1), "wb")
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    replies.write(GREETING)
    replies.flush()
    return replies


def _import_all(modules: Sequence[str]) -> str | None:
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            return f"importing {module} fails with {type(error).__name__}: {error}"
    return None


def _send(replies: BinaryIO, reply: Any) -> None:
    replies.write(pickle.dumps(reply, pickle.HIGHEST_PROTOCOL))
    replies.flush()


def _build(factory: str, arguments: tuple[Any, ...]) -> Any:
    module, _, name = factory.partition(":")
    return _call(importlib.import_module(module), name, arguments)


def _call(target: Any, name: str, arguments: tuple[Any, ...]) -> Any:
    return getattr(target, name)(*arguments)


def _attempt(work: Callable[[], Any], allowance: Allowance | None) -> tuple[bool, Any]:
    """Returns (True, result) or (False, error). An unexpected exception is reported as our failure, not the model's."""
    try:
        with within(allowance):
            return True, work()
    except TokcheckError as error:
        return False, error
    except MemoryError:
        if allowance and allowance.memory and not is_memory_short(allowance):
            return False, RunawayError("it runs past the memory limit")
        return False, WorkerError("a child process ran out of memory")
    except Exception as error:
        return False, internal_error(error)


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


def met_illegal_instruction(status: int) -> bool:
    return status == (_WINDOWS_ILLEGAL_INSTRUCTION if sys.platform == "win32" else -signal.SIGILL)


def has_crashed(status: int) -> bool:
    """Whether the child's own code ended it, as opposed to a user, a job scheduler or the system."""
    if sys.platform == "win32":
        return status == _WINDOWS_ABORT or status >= _WINDOWS_FIRST_FAULT
    return -status in (signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGTRAP)


def is_memory_short(allowance: Allowance) -> bool:
    """Whether the user's `ulimit` is so low that even a healthy model could run out of memory within the allowance."""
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
