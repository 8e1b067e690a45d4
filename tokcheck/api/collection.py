"""Turns what `check` is given into the models to check: each file once, and those with one tokenizer together."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from tokcheck.api.release import expand, without_later_shards
from tokcheck.api.trees import Tree
from tokcheck.model.blob import Folder
from tokcheck.model.display import listing
from tokcheck.model.errors import FileError, ReadError
from tokcheck.model.gguf import TOKENS_KEY
from tokcheck.model.report import WHOLE_FILE, Report, Skip
from tokcheck.model.run import Run
from tokcheck.readers.adapter import is_adapter_folder
from tokcheck.readers.folder import holds_tokenizer
from tokcheck.readers.ollama import layers_of
from tokcheck.sources import ollama_store
from tokcheck.sources.installed import installed_folders
from tokcheck.sources.local import FileBlob, open_local

# A GGUF's tokens start within this many bytes, unless its template or its merges come first.
_SEARCHED_BYTES = 1 << 18
_SAMPLED_BYTES = 4096


class Collection(NamedTuple):
    # Models that probably share a tokenizer are in one group, so that only one tokenizer is held at a time.
    groups: list[list[object]]
    left_out: Report  # what was met in a tree, and is not checked

    @property
    def sources(self) -> list[object]:
        return [source for group in self.groups for source in group]


def collect(sources: Iterable[object], installed: bool, run: Run) -> Collection:
    tree, named, found = Tree(), [], []
    for source in sources:
        under = list(tree.models_under(path)) if (path := _as_tree(source)) else []
        found += under
        named += [] if under else [source]
    if installed:
        found += _installed_models(tree)
    named = expand(named, run)
    if not found:
        return Collection([named], Report(skipped=tuple(tree.skipped), errors=tuple(tree.errors)))
    groups: dict[Hashable, list[object]] = {None: named}
    firsts: dict[Hashable, str] = {}
    for name in without_later_shards(found):
        identity, tokenizer = _marks_of(name)
        if (first := firsts.setdefault(identity, name)) == name:
            groups.setdefault(tokenizer, []).append(name)
        else:
            tree.skipped.append(Skip(rule=WHOLE_FILE, path=name, reason=f"it is the same as {first}"))
    return Collection(list(groups.values()), Report(skipped=tuple(tree.skipped), errors=tuple(tree.errors)))


def _as_tree(source: object) -> str | None:
    """A folder that is itself a model stands for that model, and not for the checkpoints inside it."""
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(path := os.fsdecode(source)):
        return None
    with suppress(FileError):
        folder = open_local(path)
        if isinstance(folder, Folder) and not holds_tokenizer(folder) and not is_adapter_folder(folder):
            return path
    return None


def _installed_models(tree: Tree) -> list[str]:
    folders = list(map(str, installed_folders()))
    found = [name for folder in filter(os.path.isdir, folders) for name in tree.models_under(folder)]
    if not found and not tree.errors:
        raise ReadError("--installed", f"no model was found in {listing(folders, len(folders))}")
    return found


def _marks_of(name: str) -> tuple[Hashable, Hashable]:
    """What two names of one model share, and what two models with one tokenizer probably do."""
    try:
        if os.path.isdir(name):
            folder = open_local(name)
            assert isinstance(folder, Folder)
            return tuple((file, _identity(os.path.join(name, file))) for file in folder.files), name
        files = _files_of(name)
        return tuple(_identity(file.name) for file in files), _sample_of_tokens(files[0])
    except (FileError, OSError):
        return name, name  # reported when its turn comes


def _files_of(name: str) -> Sequence[FileBlob]:
    """The GGUF comes first. Ollama's template and parameters make it another model than that file alone."""
    if name.startswith(ollama_store.PREFIX):
        manifest = ollama_store.manifest_of(name.removeprefix(ollama_store.PREFIX))
    elif not ollama_store.is_manifest((manifest := FileBlob(name)).name):
        return [manifest]
    layers = [(kind, file) for kind, file in layers_of(manifest, name) if kind != "license"]
    return [file for _, file in sorted(layers, key=lambda layer: layer[0] != "model")] or [manifest]


def _identity(path: str) -> Hashable:
    """Some network file systems give every file the number 0."""
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def _sample_of_tokens(gguf: FileBlob) -> Hashable:
    with open(gguf.absolute_path, "rb") as file:
        return file.read(_SEARCHED_BYTES).partition(TOKENS_KEY.encode())[2][:_SAMPLED_BYTES]
