"""Engines that stand in front of another."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from tokcheck.model.errors import RunawayError
from tokcheck.model.limits import MAX_ENCODE_BYTES, MAX_ENCODE_SECONDS, MIB
from tokcheck.runtimes.allowance import Allowance
from tokcheck.runtimes.worker import Remote, WorkerDiedError

if TYPE_CHECKING:  # a child is started before these load
    from tokcheck.runtimes.loaded import Engine, Ids

_LOAD_SECONDS = 120.0
_BASE_SECONDS = 3.0
_SECONDS_A_CHARACTER = 5e-5
# By the clock, for systems that cannot count a child's processor time.
_PATIENCE = 2 if sys.platform == "win32" else 20


class RemoteEngine:
    def __init__(self, library: str, factory: str, *arguments: Any) -> None:
        self._remote = Remote(library, factory, *arguments)

    def ask(self, method: str, *arguments: Any) -> Any:
        return self._remote.call(method, *arguments, seconds=_LOAD_SECONDS)

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        # An empty call waits out the loading, so the time allowed for the texts can be short.
        self.ask("encode_many", [], False)
        return self._encode(list(texts), add_special)

    def _encode(self, texts: list[str], add_special: bool) -> list[Ids]:
        seconds = _BASE_SECONDS + _SECONDS_A_CHARACTER * sum(map(len, texts))
        results: list[Ids] = self._remote.call("encode_many", texts, add_special, seconds=seconds)
        return results


class _Patterns:
    death: str | None = None


_patterns_in_use: WeakValueDictionary[str, _Patterns] = WeakValueDictionary()


class BoundedEngine(RemoteEngine):
    """Runs a file's own patterns, within an allowance. Once they have cost a child, they are not tried again."""

    def __init__(self, library: str, factory: str, *arguments: Any, size: int) -> None:
        """`size` is roughly that of the file, in bytes."""
        Remote(library, "importlib:import_module", library)  # so that the import is not charged to the file
        loading = Allowance(MAX_ENCODE_SECONDS + 2 * size / MIB, MAX_ENCODE_BYTES + 100 * size)
        self._remote = Remote(library, factory, *arguments, allowance=loading)
        self._death: str | None = None
        self._patterns = _Patterns()

    def running(self, patterns: str) -> BoundedEngine:
        """Names what it runs, so that each edited copy of a tokenizer does not wait out the same patterns."""
        self._patterns = _patterns_in_use.setdefault(patterns, self._patterns)
        return self

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        if death := self._death or self._patterns.death:
            raise RunawayError(death)
        try:
            self._wait_for_loading()
            return self._encode(list(texts), add_special)
        except WorkerDiedError as error:
            self._death = str(error)
            raise RunawayError(self._death) from None

    def prepare(self, texts: Sequence[str]) -> None:
        """Starts on texts that `encode_many` will be asked for. Only processor time could stop an unwatched child."""
        if sys.platform != "win32" and not (self._death or self._patterns.death):
            self._remote.prepare("encode_many", list(texts), False, allowance=_allowance_for(texts))

    def _wait_for_loading(self) -> None:
        try:
            self.ask("encode_many", [], False)
        except WorkerDiedError:  # perhaps of another tokenizer that was loading in the same child
            self.ask("encode_many", [], False)

    def _encode(self, texts: list[str], add_special: bool) -> list[Ids]:
        allowance = _allowance_for(texts)
        seconds = _PATIENCE * allowance.seconds
        try:
            return list(self._remote.call("encode_many", texts, add_special, seconds=seconds, allowance=allowance))
        except WorkerDiedError as error:
            self._patterns.death = str(error) if error.timed_out else None
            raise


def _allowance_for(texts: Sequence[str]) -> Allowance:
    length = sum(map(len, texts)) + len(texts)
    return Allowance(MAX_ENCODE_SECONDS + 2e-5 * length, MAX_ENCODE_BYTES + 2000 * length)


class Rewriting:
    """Passes each result of another engine through a function."""

    def __init__(self, inner: Engine, rewrite: Callable[[list[int], bool], list[int]]) -> None:
        self._inner, self._rewrite = inner, rewrite

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        results = self._inner.encode_many(texts, add_special)
        return [None if ids is None else self._rewrite(ids, add_special) for ids in results]


@cache
def runtime_name(package: str) -> str:
    spec = find_spec(package) if package.isidentifier() else None
    # Asking `importlib.metadata` costs 40 ms, so first look beside the package.
    beside = os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else None
    records = glob.glob(f"{package}-*.dist-info", root_dir=beside) if beside else []
    if len(records) == 1:
        return records[0].removesuffix(".dist-info").replace("-", " ", 1)
    from importlib import metadata

    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return package
