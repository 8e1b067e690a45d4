"""Whether a model fits in memory."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import psutil

from tokcheck.model.errors import UnsupportedError

# Room for the activations and the logits.
_WORKING_BYTES = 1 << 29
TOO_LARGE = "GB of memory"
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_bytes() -> int:
    free: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there is no container, or it has no limit
        return min(free, int(_CONTAINER_LIMIT.read_text()))
    return free


def fits(weight_bytes: int, free: int) -> bool:
    return weight_bytes + _WORKING_BYTES <= free


def refuse_unless_fits(weight_bytes: int, free: int) -> None:
    if not fits(weight_bytes, free):
        needed = (weight_bytes + _WORKING_BYTES) / 1e9
        raise UnsupportedError(f"it needs about {needed:,.1f} {TOO_LARGE}, and {free / 1e9:,.1f} GB are free")
