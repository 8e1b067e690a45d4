"""The files on this computer that a run reads, and therefore must not write."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tokcheck.model.artifact import Artifact, Format
from tokcheck.sources.local import FileBlob, LocalFolder

_SHARD_NUMBER = re.compile(r"(?i)-\d{5}(?=-of-\d{5}\.gguf$)")
_COMMANDS_THAT_NAME_A_FILE = ("FROM", "ADAPTER", "DRAFT")


def existing_paths(names: Iterable[object]) -> list[Path]:
    """Leaves out what is not on this computer, such as a name on the Hub or an object in memory."""
    return [Path(name) for name in names if isinstance(name, str | os.PathLike) and os.path.exists(name)]


def current_path(artifact: Artifact) -> Path | None:
    """The path as the user gave it, or the absolute one if the working folder has changed since `load`."""
    source = artifact.source
    if not isinstance(source, FileBlob | LocalFolder) or source.local_path is None:
        return source.local_path if source else None
    return source.local_path if source.local_path.absolute() == source.absolute_path else source.absolute_path


def files_of(artifact: Artifact) -> list[Path]:
    """The model's file or folder and its other shards; for an Ollama model, also the Modelfile and what it names."""
    local = current_path(artifact)
    if local is None:
        return []
    names: list[object] = [local, *_other_shards(local)]
    if artifact.modelfile is not None:
        named = (c.value for c in artifact.modelfile.commands if c.name in _COMMANDS_THAT_NAME_A_FILE)
        names += [artifact.path, *named]
    return existing_paths(names)


def tokenizer_files_of(artifact: Artifact) -> list[Path]:
    """Like `files_of`, but of a folder only the files that decide its values.

    A GGUF or a second tokenizer file that lies in a folder may be repaired from that folder.
    """
    local = current_path(artifact)
    if local is None or artifact.format is not Format.FOLDER:
        return files_of(artifact)
    return [local / name for name in (artifact.main_file, *artifact.documents)]


def _other_shards(path: Path) -> list[Path]:
    """They are found by name, so that a damaged shard counts too, and any shard stands for the whole split."""
    if _SHARD_NUMBER.search(path.name):
        split = _SHARD_NUMBER.sub("", path.name)
        with suppress(OSError):  # the folder may not be listed
            return [other for other in path.parent.iterdir() if _SHARD_NUMBER.sub("", other.name) == split]
    return []
