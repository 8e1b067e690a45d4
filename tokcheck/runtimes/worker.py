"""Runs native libraries and templates in a child process.

A panic, an abort or a pattern that backtracks then costs a child and not the user's process, and a big
tokenizer loads on another core while this one reads.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import pickle
import subprocess
import sys
import threading
import weakref
from typing import Any

from tokcheck.model.errors import EncodeError, TokcheckError
from tokcheck.runtimes.allowance import Allowance, ran_out_of_time

_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; from tokcheck.runtimes.worker_main import serve; serve()"
_PIPE_BYTES = 1 << 18
_workers: dict[tuple[int, str], _Worker] = {}
_handles = itertools.count()
_locks: dict[str, threading.RLock] = {}


class WorkerDiedError(EncodeError):
    """The child aborted, or was stopped for taking too long."""

    def __init__(self, message: str, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class Remote:
    """An object in the child process called `pool`. Building it starts at once, and the first call waits for it."""

    def __init__(self, pool: str, factory: str, *arguments: Any, allowance: Allowance | None = None) -> None:
        self._pool, self._recipe, self._handle = pool, (factory, arguments, allowance), next(_handles)
        self._worker: _Worker | None = None
        self._lock = _locks.setdefault(pool, threading.RLock())
        with self._lock:
            self._attach()

    def call(self, method: str, *arguments: Any, seconds: float, allowance: Allowance | None = None) -> Any:
        with self._lock:
            worker = self._attach()
            worker.send(("call", self._handle, method, arguments, allowance))
            return worker.receive(seconds, self._pool)

    def prepare(self, method: str, *arguments: Any, allowance: Allowance | None = None) -> None:
        """Has the child work out the answer now, for an equal `call` that comes later."""
        with self._lock:
            self._attach().send(("prepare", self._handle, method, arguments, allowance))

    def _attach(self) -> _Worker:
        key = (os.getpid(), self._pool)
        if key not in _workers or not _workers[key].alive:
            _workers[key] = _Worker()
        worker = _workers[key]
        if worker is not self._worker:
            self._worker = worker
            worker.send(("build", self._handle, *self._recipe))
            weakref.finalize(self, worker.released.append, self._handle)
        return worker


def _child_environment() -> dict[str, str]:
    # On huge pages a big tokenizer loads a fifth faster. The user's own tunables come last, and win.
    tunables = ":".join(filter(None, ("glibc.malloc.hugetlb=1", os.environ.get("GLIBC_TUNABLES"))))
    return {**os.environ, "TOKENIZERS_PARALLELISM": "false", "RUST_BACKTRACE": "0", "GLIBC_TUNABLES": tunables}


class _Worker:
    def __init__(self) -> None:
        self.released: list[int] = []
        self.alive = True
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *(os.path.abspath(entry) for entry in sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=_child_environment(),
            )
        except OSError as error:
            raise TokcheckError(f"cannot start a child process: {error}") from error
        atexit.register(self._stop, os.getpid())
        if sys.platform == "linux" and self._process.stdin:
            import fcntl

            with contextlib.suppress(OSError):  # so that a batch of probes fits while the child is busy
                fcntl.fcntl(self._process.stdin, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def send(self, request: tuple[Any, ...]) -> None:
        assert self._process.stdin
        released = [self.released.pop() for _ in range(len(self.released))]
        # A dead child shows in `receive`.
        with contextlib.suppress(OSError):
            self._process.stdin.write(pickle.dumps((released, request), pickle.HIGHEST_PROTOCOL))
            self._process.stdin.flush()

    def receive(self, seconds: float, name: str) -> Any:
        assert self._process.stdout
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            self._process.kill()

        timer = threading.Timer(seconds, expire)
        timer.daemon = True
        timer.start()
        try:
            succeeded, result = pickle.load(self._process.stdout)
        except BaseException as error:
            self._stop(os.getpid())
            if not isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                raise
            if ran_out_of_time(self._process.returncode):
                raise WorkerDiedError(
                    f"{name} runs past the time limit, as on a pattern that backtracks", True
                ) from None
            cause = f"gave no answer in {seconds:.0f} s" if expired.is_set() else "aborted or ran out of memory"
            raise WorkerDiedError(f"{name} {cause}", expired.is_set()) from None
        finally:
            timer.cancel()
        if not succeeded:
            raise result
        return result

    def _stop(self, owner: int) -> None:
        self.alive = False
        if owner == os.getpid():
            self._process.kill()
            for pipe in (self._process.stdin, self._process.stdout):
                with contextlib.suppress(OSError):
                    assert pipe
                    pipe.close()
            self._process.wait()
