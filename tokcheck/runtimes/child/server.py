"""The child's side of `worker`."""

from __future__ import annotations

import gc
import importlib
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, BinaryIO

from tokcheck.model.errors import RunawayError, TokcheckError, WorkerError, internal_error
from tokcheck.runtimes.allowance import Allowance, is_memory_short, within

# All that the child writes after this line is pickled: first why it cannot start, or None, then a reply to each call.
GREETING = b"\0tokcheck worker\0\n"


def serve(modules: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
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
    """Whether it succeeded, and the result or the error. What the work does not blame on the model is our failure."""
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
