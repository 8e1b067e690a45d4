"""Talks JSON lines to one running program."""

from __future__ import annotations

import codecs
import json
import shlex
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import orjson

from tokcheck.model import limits
from tokcheck.model.display import quote
from tokcheck.model.errors import PortError, UsageError
from tokcheck.runtimes.ports.port import Port, is_list_of_ids
from tokcheck.runtimes.runtime import Ids

# What a shell exits with when it cannot run a command: the first two on POSIX, and the last on Windows.
_NOT_STARTED = (126, 127, 9009)
_STDERR_KEPT, _STDERR_SHOWN = 4096, 400
_SECONDS_TO_EXIT = 1.0
_FIRST_TEXTS = ("Hello world", "a", "Hello world")


class Program(Port):
    """Texts are sent ahead of their answers, so the program never waits for us."""

    kind = "a program"

    def __init__(self, command: str | Sequence[str]) -> None:
        """A string is run by the shell."""
        super().__init__(command if isinstance(command, str) else shlex.join(map(str, command)))
        if not self.name.strip():
            raise UsageError("--command is empty")
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        try:
            self._process: Any = subprocess.Popen(command, shell=isinstance(command, str), **pipes)
        except (OSError, ValueError) as error:
            raise PortError(self.name, f"it could not be started: {error}") from error
        self._stderr = b""
        self._stderr_reader = threading.Thread(target=self._keep_stderr, daemon=True)
        self._stderr_reader.start()
        self._answers, self._has_stalled = 0, False

    def close(self) -> None:
        """It is given a moment to end by itself. Closing its input blocks while a text is still being sent."""
        threading.Thread(target=_close_quietly, args=[self._process.stdin], daemon=True).start()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_EXIT)
        self._kill()
        self._process.stdout.close()

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        if not self._answers:
            first, _, again = self._ask(_FIRST_TEXTS, False)
            if first != again:
                problem = "it gave two different answers, as when it writes more than one line for a text"
                raise self._failure(problem, _FIRST_TEXTS[0])
        return self._ask(texts, add_special)

    def _ask(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        threading.Thread(target=self._send, args=[texts, add_special], daemon=True).start()
        with self._watched():
            return [self._answer_to(text) for text in texts]

    def _send(self, texts: Sequence[str], add_special: bool) -> None:
        """The lines are ASCII, so neither the program's encoding nor its idea of a line end can change a text."""
        ending = f', "add_special": {json.dumps(add_special)}}}\n'
        with suppress(OSError, ValueError):  # it has ended, which the reader reports
            self._process.stdin.writelines(f'{{"text": {json.dumps(text)}{ending}'.encode() for text in texts)
            self._process.stdin.flush()

    def _answer_to(self, text: str) -> list[int]:
        line = self._process.stdout.readline(limits.MAX_ANSWER_BYTES)
        if not line or self._has_stalled:
            raise self._failure(self._why_silent(), text)
        try:
            answer = orjson.loads(line.removeprefix(codecs.BOM_UTF8))
        except orjson.JSONDecodeError:
            answer = None
        if not is_list_of_ids(answer):
            shown = quote(line[:400].decode(errors="replace").rstrip("\r\n"))
            raise self._failure(f"it answered {shown}, which is no JSON list of ids", text)
        self._answers += 1
        return answer

    @property
    def _patience(self) -> float:
        return limits.MAX_ANSWER_SECONDS if self._answers else limits.MAX_FIRST_ANSWER_SECONDS

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """Kills a program that stops answering, which ends the wait for its line."""
        done = threading.Event()

        def watch() -> None:
            seen, since = self._answers, time.monotonic()
            while not done.wait(self._patience / 20):
                if seen != self._answers:
                    seen, since = self._answers, time.monotonic()
                elif time.monotonic() - since > self._patience:
                    self._has_stalled = True
                    self._kill()
                    return

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _why_silent(self) -> str:
        if self._has_stalled:
            return f"it gave no answer in {self._patience:g} s (it must end each with a newline, and flush it)"
        try:
            status = self._process.wait(_SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            return "it closed its standard output"
        if status in _NOT_STARTED and not self._answers:
            return "it could not be started"
        return f"it was killed by signal {-status}" if status < 0 else f"it exited with status {status}"

    def _failure(self, problem: str, text: str) -> PortError:
        self._kill()
        self._stderr_reader.join(_SECONDS_TO_EXIT)
        said = " ".join(self._stderr.decode(errors="replace").split())[-_STDERR_SHOWN:]
        stderr = f"ends with {quote(said, _STDERR_SHOWN)}" if said else "is empty"
        return PortError(self.name, f"{problem}, given the text {quote(text)}; its standard error {stderr}")

    def _keep_stderr(self) -> None:
        with self._process.stderr as stream:
            while chunk := stream.read1():
                self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]

    def _kill(self) -> None:
        """The program is a child of the shell. The shell goes first, or it would report the others' deaths."""
        if self._process.poll() is not None:
            return
        import psutil

        family = []
        with suppress(psutil.Error):
            shell = psutil.Process(self._process.pid)
            family = [shell, *shell.children(recursive=True)]
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        self._process.wait()


def _close_quietly(stream: IO[bytes]) -> None:
    with suppress(OSError):
        stream.close()
