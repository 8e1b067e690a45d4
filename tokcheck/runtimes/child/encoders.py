"""Encoders and decoders that pass their work to a library in a child process."""

from __future__ import annotations

import glob
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any
from weakref import WeakValueDictionary

from tokcheck.model.errors import EncodeError, RunawayError, UnsupportedError
from tokcheck.model.limits import MAX_ENCODE_BYTES, MAX_ENCODE_SECONDS, MIB
from tokcheck.model.vocab import SPECIAL_KINDS, Vocab
from tokcheck.runtimes.child.server import Allowance
from tokcheck.runtimes.child.worker import Remote, WorkerDiedError
from tokcheck.runtimes.results import Failed, Joined, TextPair
from tokcheck.runtimes.runtime import (
    Decoder,
    Encoder,
    Ids,
    KeepsFailures,
    RealLibrary,
    Runtime,
    TokenizerFacet,
)

_REAL_LOADING = Allowance(120.0)
_CHARACTERS_A_TOKEN = 8


class InstalledTokenizer(TokenizerFacet):
    def start_loading(self) -> None:
        with suppress(EncodeError, UnsupportedError):  # the rules report these
            _ = self.model.encoder


class InstalledLibrary(Runtime):
    """A runtime that is the installed library itself, run in a child process."""

    @property
    def name(self) -> str:
        return runtime_name(self.library)


class ChildEncoder(ABC):
    """Sends each batch to the child in one call."""

    def __init__(self) -> None:
        self.failures: dict[str, str] = {}

    @abstractmethod
    def _call(self, method: str, length: int, *arguments: Any) -> list[Any]:
        """`length` is the size of the batch in characters, which decides how long it may take."""

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        results = self._call("encode_many", sum(map(len, texts)) + len(texts), list(texts), add_special)
        self.failures.update((text, it.message) for text, it in zip(texts, results, strict=True) if type(it) is Failed)
        return [None if type(result) is Failed else result for result in results]

    def encode_pairs(self, pairs: Sequence[TextPair]) -> list[Joined | Failed]:
        return self._call("encode_pairs", sum(len(one) + len(other or "") for one, other in pairs), list(pairs))

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        length = _CHARACTERS_A_TOKEN * sum(map(len, sequences))
        return self._call("decode_many", length, list(sequences), skip_special, streamed)


class RemoteEncoder(ChildEncoder):
    """Encodes with a real runtime, chosen with `--engine`. Its processor time is limited, and its memory is not."""

    def __init__(self, library: RealLibrary, factory: str, *arguments: Any) -> None:
        super().__init__()
        self._remote = Remote(library.name, factory, *arguments, library=library.module, allowance=_REAL_LOADING)

    def ask(self, method: str) -> Any:
        return self._remote.call(method)

    def _call(self, method: str, length: int, *arguments: Any) -> list[Any]:
        return list(self._remote.call(method, *arguments, allowance=Allowance(3.0 + 5e-5 * length)))


class _Patterns:
    """Shared by the encoders that run the same regular expressions. `death` says how those killed a child."""

    death: str | None = None


_patterns_in_use: WeakValueDictionary[str, _Patterns] = WeakValueDictionary()


class BoundedEncoder(ChildEncoder):
    """Encodes with a library under time and memory limits, because a file's regular expressions may never finish.

    Once the child has died, later calls fail at once.
    """

    def __init__(self, library: str, factory: str, *arguments: Any, size: int) -> None:
        """`size` is roughly that of the file, in bytes."""
        super().__init__()
        loading = Allowance(MAX_ENCODE_SECONDS + 2 * size / MIB, MAX_ENCODE_BYTES + 100 * size)
        self._remote = Remote(library, factory, *arguments, library=library, allowance=loading)
        self._is_loaded = False
        self._death: str | None = None
        self._patterns = _Patterns()

    def running(self, patterns: str) -> BoundedEncoder:
        """Names the patterns that this encoder runs. If they time out, edited copies that keep them fail at once."""
        self._patterns = _patterns_in_use.setdefault(patterns, self._patterns)
        return self

    def _call(self, method: str, length: int, *arguments: Any) -> list[Any]:
        if death := self._death or self._patterns.death:
            raise RunawayError(death)
        try:
            if not self._is_loaded:  # load separately, so that a crash in loading is not blamed on the patterns
                self._remote.call("encode_many", [], False)
                self._is_loaded = True
            return list(self._remote.call(method, *arguments, allowance=_allowance_for(length)))
        except WorkerDiedError as error:
            self._death = str(error)
            if self._is_loaded and error.timed_out and method == "encode_many":
                self._patterns.death = self._death
            raise RunawayError(self._death) from None


def _allowance_for(length: int) -> Allowance:
    return Allowance(MAX_ENCODE_SECONDS + 2e-5 * length, MAX_ENCODE_BYTES + 2000 * length)


class Rewriting:
    """Passes each result of another encoder through a function."""

    def __init__(self, inner: Encoder, rewrite: Callable[[list[int], bool], list[int]]) -> None:
        self.inner, self._rewrite = inner, rewrite

    @property
    def failures(self) -> Mapping[str, str]:
        return self.inner.failures if isinstance(self.inner, KeepsFailures) else {}

    def encode_many(self, texts: Sequence[str], add_special: bool) -> list[Ids]:
        results = self.inner.encode_many(texts, add_special)
        return [None if ids is None else self._rewrite(ids, add_special) for ids in results]


def child_of(encoder: Encoder) -> ChildEncoder:
    """The loaded library behind an encoder, which can decode too."""
    child = encoder.inner if isinstance(encoder, Rewriting) else encoder
    assert isinstance(child, ChildEncoder)
    return child


class SkippingSpecials:
    """Skips special tokens for a library that has no such option."""

    def __init__(self, inner: Decoder, vocab: Vocab) -> None:
        self._inner, self._special_ids = inner, set(vocab.ids_of(*SPECIAL_KINDS))

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        if skip_special:
            sequences = [[i for i in ids if i not in self._special_ids] for ids in sequences]
        return self._inner.decode_many(sequences, skip_special, streamed)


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
