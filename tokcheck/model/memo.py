"""The one way in which tokcheck remembers what it has worked out about an object."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Memo:
    """Cached results, keyed by the function that made them. A copy of the memo's owner starts with an empty memo."""

    def __init__(self) -> None:
        self._results: dict[Callable[..., Any], Any] = {}

    def __reduce__(self) -> tuple[type[Memo], tuple[()]]:
        return Memo, ()

    def get(self, key: Callable[..., T], work_out: Callable[[], T]) -> T:
        """The result under `key`. Only the first call runs `work_out`, and an exception is not remembered."""
        if key not in self._results:
            self._results[key] = work_out()
        result: T = self._results[key]
        return result

    def share(self, key: Callable[..., T], result: T) -> None:
        """Supplies a result that was worked out on the way to something else, so that `key` need not run."""
        self._results.setdefault(key, result)


class HasMemo(Protocol):
    @property
    def memo(self) -> Memo: ...


Owner = TypeVar("Owner", bound=HasMemo)


def memoized(function: Callable[[Owner], T]) -> Callable[[Owner], T]:
    """Runs a function once for each argument, and keeps the result for as long as that argument lives."""

    @functools.wraps(function)
    def remembering(owner: Owner) -> T:
        return owner.memo.get(remembering, lambda: function(owner))

    return remembering
