"""How a long job shows its progress.

The library shows nothing. The command line passes its bar to `check`, `compare` and `fix` as `_progress`, a keyword
that is not part of the public API, and from there it travels in `Run.progress`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

# Takes how much is done so far.
Advance = Callable[[int], None]
# Takes a description of the job and its size, in any unit.
Display = Callable[[str, int], AbstractContextManager[Advance]]


def silent(description: str, total: int) -> AbstractContextManager[Advance]:
    return nullcontext(lambda _: None)
