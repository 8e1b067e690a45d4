"""The refusals of which `WriteGuard` is made, and the result or error with which a write ends."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tokcheck.fix.storage.locking import PARTIAL_SUFFIX
from tokcheck.model.artifact import Artifact
from tokcheck.model.errors import ReadError, WriteError
from tokcheck.sources.local import describe_os_error

# These stores find a file by its hash and share it between models, so its content must never change.
_STORES = {
    "the Hugging Face cache": r"/blobs/([0-9a-f]{40}|[0-9a-f]{64})$|/(models|datasets|spaces)--[^/]+/snapshots/",
    "Ollama's store": r"/sha256[-:][0-9a-f]{64}$|/manifests/registry\.ollama\.ai/",
    "a store that names files by their hash": r"/[0-9a-f]{64}$|/annex/objects/|/files/md5/[0-9a-f]{2}/|^/nix/store/",
}

CHANGED_SINCE_READ = "it has changed since it was read; run the command again"
CHANGED_MEANWHILE = "something else wrote to it while tokcheck was working, so it was left as it is"


class ChangedMeanwhileError(WriteError):
    """A file is not as it was when the work began."""


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def local_path(artifact: Artifact) -> Path:
    if artifact.source is None or artifact.source.local_path is None:
        raise WriteError(artifact.path, "only a GGUF, tokenizer.json, SentencePiece model or folder on disk is written")
    return artifact.source.local_path


def refuse_store(path: Path, advice: str = "use -o to write a repaired copy", follow: bool = True) -> None:
    names = [real(path.parent) / path.name, *([real(path)] if follow else [])]
    for store, pattern in _STORES.items():
        if any(re.search(pattern, spelling.as_posix()) for spelling in names):
            raise WriteError(str(path), f"it belongs to {store}, which a changed file would corrupt; {advice}")


def refuse_read_only(path: Path, advice: str = "make it writable, or use -o") -> None:
    # Root may write anything, but the mode still says what the owner wants.
    if path.exists() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise WriteError(str(path), f"it is read-only; {advice}")


def refuse_escape(folder: Path, name: str) -> None:
    if name and not real((folder / name).parent).is_relative_to(folder):
        raise WriteError(str(folder / name), "it lies outside the folder, behind a link; use -o")


def refuse_inside(output: Path, inputs: Iterable[Path]) -> None:
    """Refuses an output that would add a file to an input folder."""
    around = [*real(output).parents, *real(output.parent).parents, real(output.parent)]
    for path in inputs:
        if path.is_dir() and any(_is_same(folder, path) for folder in around):
            raise WriteError(str(output), f"the output lies inside the input {path}; choose another place")


def refuse_replacing(output: Path, inputs: Iterable[Path]) -> None:
    """Refuses an output that is an input or a file of an input folder, even if a link gives it another name."""
    for path in inputs:
        if _is_same(output, path):
            raise WriteError(str(output), f"the output is the input {path}; choose another name")
        # `rglob` does not enter a linked subfolder, but the readers do.
        inner_files = chain(path.rglob("*"), path.glob("*/*")) if path.is_dir() and output.is_file() else ()
        if any(_is_same(output, inner) for inner in inner_files):
            raise WriteError(str(output), f"the output is a file of the input {path}; choose another name")


def refuse_temporary_names(inputs: Iterable[Path]) -> None:
    """A write deletes any file that has its temporary name, as a killed run's leftover. That must not be an input."""
    for path in inputs:
        if any(part.endswith(PARTIAL_SUFFIX) for part in (*path.parts, *real(path).parts)):
            raise WriteError(str(path), "this input has the name of one of tokcheck's temporary files; rename it")


def _is_same(one: Path, other: Path) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False


@dataclass(frozen=True)
class Written:
    paths: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()


@contextmanager
def as_write_error(path: object) -> Iterator[None]:
    try:
        yield
    except ReadError as error:
        raise WriteError(error.path, error.cause) from error
    except OSError as error:
        is_elsewhere = isinstance(error.filename, str) and Path(error.filename).name != Path(str(path)).name
        where = f" ({error.filename})" if is_elsewhere else ""
        raise WriteError(str(path), describe_os_error(error) + where) from error
