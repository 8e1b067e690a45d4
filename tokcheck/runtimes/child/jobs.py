"""Spreads batches of work over child processes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle
from typing import Any, TypeVar

from tokcheck.runtimes.child.worker import Remote

T = TypeVar("T")
_BATCH_CHARACTERS = 200_000
_BATCH_SECONDS = 3600.0


def batches(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item) + 16
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def in_parallel(jobs: int, recipe: tuple[Any, ...], method: str, work: Iterable[Any]) -> Iterator[Any]:
    """Each child builds an object from `recipe`, as `Remote` does, and its `method` takes one batch at a time.

    Results come in order, so that a report does not depend on the number of jobs.
    """
    children = [Remote(f"job {job}", *recipe) for job in range(jobs)]
    pending: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(jobs) as threads:
        for child, batch in zip(cycle(children), work):
            if len(pending) == jobs:
                yield pending.popleft().result()
            pending.append(threads.submit(child.call, method, batch, seconds=_BATCH_SECONDS))
        yield from (future.result() for future in pending)
