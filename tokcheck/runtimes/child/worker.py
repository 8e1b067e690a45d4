"""Runs native libraries and templates in a child process.

A panic, an abort or a pattern that backtracks then costs a child and not the user's process, and a big
tokenizer loads on another core while this one reads.

Only two kinds of death are the model's doing: the child used up its allowance, or it crashed while it worked on the
model. Those raise `WorkerDiedError`, which may become a finding. Anything else raises `WorkerError`, which never does.
"""

from __future__ import annotations

import _thread
import errno
import itertools
import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tokcheck.model.errors import EncodeError, WorkerError
from tokcheck.runtimes.child.server import (
    GREETING,
    Allowance,
    has_crashed,
    is_memory_short,
    met_illegal_instruction,
    ran_out_of_time,
)

_BOOTSTRAP = (
    "import sys; modules, sys.path[:] = sys.argv[1].split(), sys.argv[2:]; "
    "from tokcheck.runtimes.child.server import serve; serve(modules)"
)
_PACKAGE_ROOT = os.path.abspath(os.path.join(__file__, "..", "..", "..", ".."))
_SMALLEST_PIPE_BYTES = 4096
# How long to wait for an answer by the clock. A busy machine may give a child a hundredth of a core. On Windows the
# wait is shorter, because there it is all that ends native code that runs away.
_LEAST_PATIENCE_SECONDS = 120.0
_PATIENCE_PER_SECOND = 2 if sys.platform == "win32" else 100

# Both are keyed by process id and pool, so that a forked process uses none of its parent's.
_idle_workers: dict[tuple[int, str], _Worker] = {}
_locks: dict[tuple[int, str], threading.RLock] = {}
_handles = itertools.count()

# A process forked while a child is being started would inherit the child's ends of the pipes and keep them open.
_starting = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release)


class WorkerDiedError(EncodeError):
    """The model made the child crash, or use up its processor time."""

    def __init__(self, message: str, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class _WorkerLostError(WorkerError):
    """The child ended for a reason that need not concern this request, so a new child may well answer it."""


class Remote:
    """An object in the child process called `pool`. Building it starts at once, and the first call waits for it.

    It is built again whenever the child has been replaced, so `arguments` must hold all that it is made from.
    """

    def __init__(
        self, pool: str, factory: str, *arguments: Any, library: str = "", allowance: Allowance | None = None
    ) -> None:
        """The child imports `library` when it starts, so that the model is never blamed for that import."""
        self.handle, self.factory, self.arguments, self.allowance = next(_handles), factory, arguments, allowance
        self._pool, self._modules = pool, (factory.partition(":")[0], library)
        # If this child is gone, the first call starts another.
        with self._lock(), suppress(_WorkerLostError, WorkerDiedError):
            self._exchange(None, allowance, 0)

    def call(self, method: str, *arguments: Any, allowance: Allowance | None = None, seconds: float = 0) -> Any:
        """`seconds` is how long a call that has no allowance may take by the clock."""
        with self._lock():
            try:
                succeeded, result = self._exchange((method, arguments), allowance, seconds)
            except _WorkerLostError:
                succeeded, result = self._exchange((method, arguments), allowance, seconds)
        if not succeeded:
            raise result
        return result

    def stop(self) -> None:
        """Ends the pool's child, to free its memory."""
        with self._lock():
            if worker := _idle_workers.pop((os.getpid(), self._pool), None):
                worker.stop()

    def _lock(self) -> threading.RLock:
        return _locks.setdefault((os.getpid(), self._pool), threading.RLock())

    def _exchange(self, call: tuple[str, Any] | None, allowance: Allowance | None, seconds: float) -> Any:
        """The worker is out of the table until the exchange is complete.

        An interrupt at any point therefore leaves no worker behind with half a request, or with an unread answer.
        """
        key = (os.getpid(), self._pool)
        worker = _idle_workers.pop(key, None)
        if worker is None or not worker.is_running():
            worker = _Worker(self._pool, self._modules)
        try:
            reply = worker.exchange(self, call, allowance, seconds)
        except BaseException:
            worker.stop()
            raise
        _idle_workers[key] = worker
        return reply


class _Worker:
    def __init__(self, name: str, modules: Sequence[str]) -> None:
        self._name = name
        self._process = process = _start_child(modules)
        self.stop = weakref.finalize(self, _stop_child, process, os.getpid())
        assert process.stdin and process.stdout
        self._requests, self._replies = process.stdin, process.stdout
        self._has_greeted = self._is_ready = self._has_stalled = False
        self._last_words = b""
        self._objects: dict[int, weakref.ref[Remote]] = {}
        # The objects that the child may still be building: any of them could be what ends it.
        self._building: set[int] = set()

    def is_running(self) -> bool:
        return self._process.poll() is None

    def exchange(
        self, remote: Remote, call: tuple[str, Any] | None, allowance: Allowance | None, seconds: float
    ) -> Any:
        """Has the child build `remote` unless it has it already, and returns the reply to `call` if there is one."""
        in_force = [each for each in (remote.allowance, allowance) if each]
        patience = _LEAST_PATIENCE_SECONDS + seconds + _PATIENCE_PER_SECOND * sum(each.seconds for each in in_force)
        with self._watched(patience):
            try:
                if remote.handle not in self._objects:
                    self._objects[remote.handle] = weakref.ref(remote)
                    self._building.add(remote.handle)
                    self._send("build", remote.handle, remote.factory, remote.arguments, remote.allowance)
                if call is None:
                    return None
                self._send("call", remote.handle, *call, allowance)
                return self._receive()
            except (EOFError, pickle.UnpicklingError):
                pass
            except OSError as error:
                if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a broken pipe as the second
                    raise
        if self._has_stalled:
            raise WorkerError(f"the child process for {self._name} gave no answer in {patience:.0f} s")
        raise self._cause_of_death(remote, in_force)

    def _send(self, *request: Any) -> None:
        released = [handle for handle, remote in self._objects.items() if remote() is None]
        for handle in released:
            del self._objects[handle]
        message = pickle.dumps((released, request), pickle.HIGHEST_PROTOCOL)
        if len(message) > _SMALLEST_PIPE_BYTES:  # or both sides could be waiting for the other to read
            self._wait_for_greeting()
        self._requests.write(message)
        self._requests.flush()

    def _wait_for_greeting(self) -> None:
        """Skips what Python prints as it starts: a sitecustomize.py may print anything."""
        while not self._has_greeted:
            if not (line := self._replies.readline()):
                raise EOFError
            self._has_greeted = line.endswith(GREETING)
            self._last_words = b"" if self._has_greeted else line.strip() or self._last_words

    def _receive(self) -> Any:
        self._wait_for_greeting()
        if not self._is_ready:
            if problem := pickle.load(self._replies):
                raise WorkerError(f"the child process for {self._name} cannot start: {problem}")
            self._is_ready = True
        reply = pickle.load(self._replies)
        self._building.clear()
        return reply

    def _cause_of_death(self, remote: Remote, allowances: Sequence[Allowance]) -> Exception:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode
        if status is None:
            return _WorkerLostError(f"the child process for {self._name} gave an answer that cannot be read")
        if met_illegal_instruction(status):
            return WorkerError(
                f"the child process for {self._name} met an instruction that this processor does not run; "
                "install a build of the library that was made for it"
            )
        if not self._is_ready:  # it may have started well, and died before this process had read that
            with suppress(EOFError, pickle.UnpicklingError):
                self._receive()
        ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        if not self._is_ready:
            cause = self._last_words.decode(errors="replace") or f"it {ending}"
            return _WorkerLostError(f"the child process for {self._name} cannot start: {cause}")
        if self._building <= {remote.handle}:
            if ran_out_of_time(status):
                return WorkerDiedError(f"{self._name} runs past the time limit, as on a pattern that backtracks", True)
            if has_crashed(status) and not any(map(is_memory_short, allowances)):
                return WorkerDiedError(f"{self._name} aborted or ran out of memory")
        return _WorkerLostError(f"the child process for {self._name} {ending}; the system may be short of memory")

    @contextmanager
    def _watched(self, patience: float) -> Iterator[None]:
        """Kills a child that does not answer. Waiting second by second leaves out the time spent suspended."""
        finished = threading.Lock()
        finished.acquire()

        def watch() -> None:
            if not any(finished.acquire(timeout=1) for _ in range(round(patience))):
                self._has_stalled = True
                self._process.kill()

        # `threading.Thread.start` waits on locks of its own, and an interrupt there can leave them in a bad state.
        _thread.start_new_thread(watch, ())
        try:
            yield
        finally:
            finished.release()


def _start_child(modules: Sequence[str]) -> subprocess.Popen[bytes]:
    if not sys.executable:
        raise WorkerError("cannot start a child process: Python does not know its own executable")
    try:
        with _starting, _standard_streams_reserved():
            return subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, " ".join(modules), *_child_import_path()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=_child_environment(),
            )
    except OSError as error:
        raise WorkerError(f"cannot start a child process: {error}") from error


@contextmanager
def _standard_streams_reserved() -> Iterator[None]:
    """If the host has closed a standard stream, a new pipe would take its number and get whatever the host prints."""
    with ExitStack() as placeholders:
        while placeholders.enter_context(open(os.devnull, "rb", buffering=0)).fileno() < 2:
            pass
        yield


def _child_import_path() -> list[str]:
    """Leaves out the current folder, which may have changed since tokcheck was imported."""
    entries = [os.path.abspath(entry) for entry in sys.path if entry]
    return entries if _PACKAGE_ROOT in entries else [_PACKAGE_ROOT, *entries]


def _child_environment() -> dict[str, str]:
    # On huge pages a big tokenizer loads a fifth faster. The user's own tunables come last, and win.
    tunables = ":".join(filter(None, ("glibc.malloc.hugetlb=1", os.environ.get("GLIBC_TUNABLES"))))
    # Threads that spin while they wait make a model run ten times slower on a busy machine.
    return {
        "OMP_WAIT_POLICY": "passive",
        **os.environ,
        "TOKENIZERS_PARALLELISM": "false",
        "RUST_BACKTRACE": "0",
        "GLIBC_TUNABLES": tunables,
    }


def _stop_child(process: subprocess.Popen[Any], owner: int) -> None:
    if owner == os.getpid():
        process.kill()
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
    # Closing the buffers would flush half a request, and in a forked process their locks may be held for good.
    pipes: Any = (process.stdin, process.stdout)
    for pipe in pipes:
        pipe.raw.close()
