"""Engines that stand in front of another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from tokcheck.runtimes.loaded import Engine, Ids
from tokcheck.runtimes.worker import Remote

_LOAD_SECONDS = 120.0
_BASE_SECONDS = 3.0
_SECONDS_A_CHARACTER = 5e-5


class RemoteEngine:
    def __init__(self, library: str, factory: str, *arguments: Any) -> None:
        self._remote = Remote(library, factory, *arguments)

    def ask(self, method: str, *arguments: Any) -> Any:
        return self._remote.call(method, *arguments, seconds=_LOAD_SECONDS)

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        # An empty call waits out the loading, so the time allowed for the texts can be short.
        self.ask("encode_many", [], False)
        seconds = _BASE_SECONDS + _SECONDS_A_CHARACTER * sum(map(len, texts))
        results: list[Ids] = self._remote.call("encode_many", list(texts), add_special, seconds=seconds)
        return results


class Rewriting:
    """Passes each result of another engine through a function."""

    def __init__(self, inner: Engine, rewrite: Callable[[list[int], bool], list[int]]) -> None:
        self._inner, self._rewrite = inner, rewrite

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        results = self._inner.encode_many(texts, add_special)
        return [None if ids is None else self._rewrite(ids, add_special) for ids in results]


@cache
def runtime_name(package: str) -> str:
    from importlib import metadata

    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return package
