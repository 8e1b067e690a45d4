"""Encoders that pass their texts to a library in a child process."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any
from weakref import WeakValueDictionary

from tokcheck.model.errors import EncodeError, RunawayError, UnsupportedError
from tokcheck.model.limits import MAX_ENCODE_BYTES, MAX_ENCODE_SECONDS, MIB
from tokcheck.runtimes.child.server import Allowance
from tokcheck.runtimes.child.worker import Remote, WorkerDiedError
from tokcheck.runtimes.runtime import Encoder, Ids, Model, RealLibrary, Runtime

_REAL_LOADING = Allowance(120.0)


class InstalledLibrary(Runtime):
    """A runtime that is the installed library itself, run in a child process."""

    @property
    def name(self) -> str:
        return runtime_name(self.library)

    def start_loading(self, model: Model) -> None:
        with suppress(EncodeError, UnsupportedError):  # the rules report these
            _ = model.encoder


class RemoteEncoder:
    """Encodes with a real runtime, chosen with `--engine`. Its processor time is limited, and its memory is not."""

    def __init__(self, library: RealLibrary, factory: str, *arguments: Any) -> None:
        self._remote = Remote(library.name, factory, *arguments, library=library.module, allowance=_REAL_LOADING)

    def ask(self, method: str) -> Any:
        return self._remote.call(method)

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        allowance = Allowance(3.0 + 5e-5 * sum(map(len, texts)))
        return list(self._remote.call("encode_many", list(texts), add_special, allowance=allowance))


class _Patterns:
    """Shared by the encoders that run the same regular expressions. `death` says how those killed a child."""

    death: str | None = None


_patterns_in_use: WeakValueDictionary[str, _Patterns] = WeakValueDictionary()


class BoundedEncoder:
    """Encodes with a library under time and memory limits, because a file's regular expressions may never finish.

    Once the child has died, later calls fail at once.
    """

    def __init__(self, library: str, factory: str, *arguments: Any, size: int) -> None:
        """`size` is roughly that of the file, in bytes."""
        loading = Allowance(MAX_ENCODE_SECONDS + 2 * size / MIB, MAX_ENCODE_BYTES + 100 * size)
        self._remote = Remote(library, factory, *arguments, library=library, allowance=loading)
        self._is_loaded = False
        self._death: str | None = None
        self._patterns = _Patterns()

    def running(self, patterns: str) -> BoundedEncoder:
        """Names the patterns that this encoder runs. If they time out, edited copies that keep them fail at once."""
        self._patterns = _patterns_in_use.setdefault(patterns, self._patterns)
        return self

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        if death := self._death or self._patterns.death:
            raise RunawayError(death)
        try:
            if not self._is_loaded:  # load separately, so that a crash in loading is not blamed on the patterns
                self._remote.call("encode_many", [], False)
                self._is_loaded = True
            return list(self._remote.call("encode_many", list(texts), add_special, allowance=_allowance_for(texts)))
        except WorkerDiedError as error:
            self._death = str(error)
            if self._is_loaded and error.timed_out:
                self._patterns.death = self._death
            raise RunawayError(self._death) from None


def _allowance_for(texts: Sequence[str]) -> Allowance:
    length = sum(map(len, texts)) + len(texts)
    return Allowance(MAX_ENCODE_SECONDS + 2e-5 * length, MAX_ENCODE_BYTES + 2000 * length)


class Rewriting:
    """Passes each result of another encoder through a function."""

    def __init__(self, inner: Encoder, rewrite: Callable[[list[int], bool], list[int]]) -> None:
        self._inner, self._rewrite = inner, rewrite

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        results = self._inner.encode_many(texts, add_special)
        return [None if ids is None else self._rewrite(ids, add_special) for ids in results]


@cache
def runtime_name(package: str) -> str:
    """The package's name with its installed version, as reports show it."""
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
