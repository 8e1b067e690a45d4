"""The child's side of `worker`."""

from __future__ import annotations

import gc
import importlib
import os
import pickle
import signal
import sys
from typing import Any

from tokcheck.model.errors import EncodeError, TokcheckError
from tokcheck.runtimes.allowance import within


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    gc.freeze()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print
    objects: dict[int, Any] = {}
    prepared: tuple[Any, Any] = (None, None)  # a request, and its reply
    while True:
        try:
            released, (action, handle, name, arguments, allowance) = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            os._exit(0)
        for old in released:
            objects.pop(old, None)
        with within(allowance):
            if action == "build":
                objects[handle] = _attempt(_build, name, arguments)
                continue
            built, target = objects[handle]
            if prepared[0] == (request := (handle, name, arguments)):
                reply = prepared[1]
            else:
                reply = _attempt(getattr(target, name), *arguments) if built else (False, target)
        if action == "prepare":
            prepared = request, reply
            continue
        replies.write(pickle.dumps(reply, pickle.HIGHEST_PROTOCOL))
        replies.flush()


def _build(factory: str, arguments: tuple[Any, ...]) -> Any:
    module, _, name = factory.partition(":")
    return getattr(importlib.import_module(module), name)(*arguments)


def _attempt(function: Any, *arguments: Any) -> tuple[bool, Any]:
    try:
        return True, function(*arguments)
    except TokcheckError as error:
        return False, error
    except BaseException as error:  # a Rust panic is not an `Exception`
        return False, EncodeError(str(error) or type(error).__name__)
