"""Long jobs report here. The library shows nothing; the command line installs a display."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

# Takes the number of bytes done so far.
Advance = Callable[[int], None]
Display = Callable[[str, int], AbstractContextManager[Advance]]


@contextmanager
def silent(description: str, total_bytes: int) -> Iterator[Advance]:
    yield lambda _: None


display: ContextVar[Display] = ContextVar("display", default=silent)


def progress(description: str, total_bytes: int) -> AbstractContextManager[Advance]:
    return display.get()(description, total_bytes)
