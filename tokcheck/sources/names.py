"""Finds the source that a name stands for."""

from __future__ import annotations

import os

from tokcheck.model.blob import Blob, Folder
from tokcheck.sources.local import open_local


def open_source(name: str | os.PathLike[str]) -> Blob | Folder:
    return open_local(os.fsdecode(name))
