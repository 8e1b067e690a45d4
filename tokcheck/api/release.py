"""Expands a glob, or a folder of quants, into the models that it holds."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from tokcheck.model.blob import Blob, Folder
from tokcheck.model.errors import FileError
from tokcheck.model.run import Run
from tokcheck.readers.folder import holds_tokenizer
from tokcheck.readers.gguf_purpose import holds_accessory
from tokcheck.runtimes.servers.address import is_address
from tokcheck.sources.gguf_names import first_model, may_be_a_model
from tokcheck.sources.local import FileBlob
from tokcheck.sources.names import open_source

T = TypeVar("T")
_LATER_SHARD = re.compile(r"(?i)-(?!00001)\d{5}(-of-\d{5}\.gguf)$")
_SOURCE_WEIGHTS = re.compile(r"(?i)\.safetensors$|^(?:pytorch|adapter)_model.*\.bin$")


class Member(NamedTuple):
    """A file of a release. It is opened only when it is checked, so that a bad file does not stop the others."""

    folder: Folder
    file: str

    def open(self) -> Blob:
        return FileBlob(self.local_path) if self.local_path else self.folder.open(self.file)

    @property
    def local_path(self) -> str | None:
        return os.path.join(self.folder.name, self.file) if self.folder.local_path else None


def expand(sources: Iterable[object], run: Run) -> list[object]:
    """Local models come back as paths. A split GGUF comes back once, as its first shard."""
    return without_later_shards([it for source in sources for match in _matches(source) for it in _members(match, run)])


def without_later_shards(found: Sequence[T]) -> list[T]:
    names = {_name(item) for item in found}
    return [item for item in found if not (name := _name(item)) or _first_shard(name) not in names - {name}]


def _matches(source: object) -> list[object]:
    """Windows shells, and quoted arguments, leave a glob to the program."""
    path = os.fsdecode(source) if isinstance(source, str | os.PathLike) else None
    if path is None or os.path.lexists(path) or not re.search(r"[*?\[]", path):
        return [source]
    return [name for name in sorted(glob.glob(path, recursive=True)) if not name.endswith(".tokcheck-undo")] or [source]


def _members(source: object, run: Run) -> Iterator[object]:
    if is_address(source):
        yield source
        return
    try:
        opened = open_source(source, run, holds_accessory) if isinstance(source, str | os.PathLike) else None
    except FileError:
        opened = None  # reported when its turn comes
    quants = _quants(opened) if isinstance(opened, Folder) else []
    # A converter leaves its output beside the source's weights, and then the folder is what is meant.
    if not isinstance(opened, Folder) or not quants or any(map(_SOURCE_WEIGHTS.search, opened.files)):
        is_remote = opened is not None and opened.local_path is None
        yield opened if is_remote else source
        return
    if holds_tokenizer(opened):
        yield source if opened.local_path else opened
    for name in quants:
        member = Member(opened, name)
        yield member.local_path or member


def default_quant(folder: Folder) -> Member | None:
    """The quant that llama.cpp would pick, for when a folder of quants is named and one model is needed."""
    quants = list(filter(may_be_a_model, _quants(folder)))
    if not quants or holds_tokenizer(folder):
        return None
    usual = (name for kind in ("q4_k_m", "q8_0") for name in quants if kind in name.lower())
    preferred = list(dict.fromkeys([*usual, *quants]))
    chosen = first_model(preferred, lambda name: holds_accessory(Member(folder, name).open()))
    return Member(folder, chosen) if chosen else None


def _quants(folder: Folder) -> list[str]:
    names = list(folder.files)
    if folder.local_path and not holds_tokenizer(folder):
        # Split quants are often kept in a folder each.
        names += [path.relative_to(folder.local_path).as_posix() for path in folder.local_path.glob("*/*")]
    return sorted({name for name in names if name.lower().endswith(".gguf") and not name.startswith(".")})


def _name(item: object) -> str:
    if isinstance(item, Member):
        return f"{item.folder.name}/{item.file}"
    return os.fsdecode(item) if isinstance(item, str | os.PathLike) else ""


def _first_shard(name: str) -> str:
    return _LATER_SHARD.sub(r"-00001\1", name)
