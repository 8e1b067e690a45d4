"""Starts `tokenizers` on a file. Loading a big one is the longest step of a run, so this imports little."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from tokcheck.model.limits import MIB
from tokcheck.runtimes.child.encoders import BoundedEngine

_FACTORY = "tokcheck.runtimes.child.libraries:Tokenizers"
# A bigger file is held to our limits before a library sees it.
_LARGEST_UNSEEN_JSON = 64 * MIB


class Started(NamedTuple):
    content: bytes
    engine: BoundedEngine


_ahead: ContextVar[dict[Path, Started | None] | None] = ContextVar("ahead", default=None)


def big_tokenizer_json(path: Path) -> Path | None:
    """The file at or in `path`, if it is worth loading before it has been read."""
    with suppress(OSError, ValueError):
        file = path / "tokenizer.json" if path.is_dir() else path
        if file.name == "tokenizer.json" and MIB < file.stat().st_size < _LARGEST_UNSEEN_JSON:
            return file
    return None


@contextmanager
def loading_ahead(name: str) -> Iterator[None]:
    """Within this, the first reader of the model `name` finds its tokenizer.json loading already."""
    file = big_tokenizer_json(Path(name))
    token = _ahead.set({file: start_file(file)} if file else None)
    try:
        yield
    finally:
        _ahead.reset(token)


def start_file(file: Path) -> Started | None:
    """None if the file cannot be read, which its reader goes on to report."""
    if started := (_ahead.get() or {}).pop(file, None):
        return started
    try:
        content = file.read_bytes()
    except OSError:
        return None
    return Started(content, start(content))


def start(content: bytes) -> BoundedEngine:
    """The child gets bytes and never a path: it may have to load them again after the file has changed."""
    return BoundedEngine("tokenizers", _FACTORY, content, size=len(content))
