"""Matches the path of a model against a configuration or a baseline, however either was written."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from operator import eq

# hf://org/repo or ollama:name. One letter is a Windows drive.
_REMOTE = re.compile(r"[a-z]{2,}:")


def segments(path: str, start: str = "") -> tuple[str, ...]:
    """Links to folders are resolved. The last name is not: a link into a cache gets a new target with each revision."""
    if _REMOTE.match(path):
        return tuple(path.rstrip("/").split("/"))
    folder, name = os.path.split(os.path.abspath(os.path.join(start, path.replace("\\", "/").replace("\0", ""))))
    return tuple(filter(None, os.path.normcase(os.path.join(os.path.realpath(folder), name)).split(os.sep)))


def matches(pattern: str, path: str, start: str) -> bool:
    """Whether a glob that begins at `start` names the path, or a folder above it."""
    wanted, found = segments(pattern, start), segments(path)
    # The folders that lead to `start` are no part of the glob, even with brackets in their names.
    shared = sum(takewhile(bool, map(eq, wanted, found)))
    return _begins_with(found[shared:], wanted[shared:])


def _begins_with(names: Sequence[str], globs: Sequence[str]) -> bool:
    """`fnmatch` sees one name at a time. In a glob that is translated whole, as by fsspec, `[!x]` also matches `/`."""
    if not globs:
        return True
    if globs[0] == "**":
        return any(_begins_with(names[skip:], globs[1:]) for skip in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], globs[0]) and _begins_with(names[1:], globs[1:])
