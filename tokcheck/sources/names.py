"""Finds the source that a name stands for."""

from __future__ import annotations

import os
from collections.abc import Callable

from tokcheck.model.blob import Blob, Folder
from tokcheck.model.run import Run
from tokcheck.sources.hub.names import parse_remote
from tokcheck.sources.local import open_local


def open_source(
    name: str | os.PathLike[str], run: Run, is_accessory: Callable[[Blob], bool] = lambda _: False
) -> Blob | Folder:
    """A path object is always local. Where several files fit a `:quant`, `is_accessory` rules out drafts and such."""
    remote = parse_remote(name) if isinstance(name, str) else None
    if remote is None:
        return open_local(os.fsdecode(name))
    from tokcheck.sources.hub.repository import open_remote

    return open_remote(remote, run, is_accessory)
