"""Starts `tokenizers` on a file. Loading a big one is the longest step of a run, so this imports little."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from tokcheck.model.limits import MIB
from tokcheck.runtimes.engines import BoundedEngine

_FACTORY = "tokcheck.runtimes.native:Tokenizers"
# A bigger file is held to our limits before a library sees it.
_LARGEST_UNSEEN_JSON = 64 * MIB
_ahead: ContextVar[dict[Path, BoundedEngine] | None] = ContextVar("ahead", default=None)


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


def start_file(file: Path) -> BoundedEngine:
    return (_ahead.get() or {}).pop(file, None) or start(file.absolute(), file.stat().st_size)


def start(file: Path | bytes, size: int) -> BoundedEngine:
    return BoundedEngine("tokenizers", _FACTORY, file, size=size)
