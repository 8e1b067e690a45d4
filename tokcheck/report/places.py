"""The file and the line that a finding is about, for tools that annotate a repository."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

_SEARCHED_BYTES = 4 << 20
_SAMPLED_BYTES = 8000


class Place(NamedTuple):
    file: str  # relative to the repository if it is inside
    line: int


def place_of(path: str, location: str, repository: str) -> Place:
    """A folder's locations start with a file's name. What has no lines, or no such key, is at line 1."""
    name, _, key = location.partition(", ")
    inner = os.path.join(path, name)
    if os.path.isabs(name) or ".." in Path(name).parts or not os.path.isfile(inner):
        inner, key = path, location
    if not os.path.exists(inner):
        return Place(path, 1)
    return Place(_from_repository(inner, repository), _line_of(inner, key) if inner.endswith(".json") else 1)


def has_lines(file: str) -> bool:
    """Whether it is a text file on this computer. As in Git, a zero byte near its start makes a file binary."""
    if not os.path.isfile(file):
        return False
    try:
        with open(file, "rb") as stream:
            return b"\0" not in stream.read(_SAMPLED_BYTES)
    except OSError:
        return False


def _from_repository(file: str, repository: str) -> str:
    root, absolute = Path(os.path.realpath(repository)), Path(os.path.abspath(file))
    inside = (path for path in (Path(os.path.realpath(file)), absolute) if path.is_relative_to(root))
    return next((path.relative_to(root) for path in inside), absolute).as_posix()


def _line_of(file: str, key: str) -> int:
    """Follows a dotted key as far as it is found. Of keys with one name, the least indented is meant."""
    try:
        with open(file, "rb") as stream:
            text = stream.read(_SEARCHED_BYTES).decode("utf-8", "replace")
    except OSError:
        return 1
    start = 0
    for part in re.findall(r"[\w-]+", key.partition(" ")[0]):
        matches = re.compile(rf'\n([ \t]*)"{re.escape(part)}"\s*:').finditer(text, start)
        found = next(matches, None) if start else min(matches, key=lambda match: len(match[1]), default=None)
        if found is None:
            break
        start = found.end(1)
    return text.count("\n", 0, start) + 1
