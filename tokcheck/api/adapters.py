"""Finds an adapter's base, and joins the two."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote as quote_for_url

from tokcheck.api.ancestry import find_ancestor
from tokcheck.model.artifact import Adapter, Artifact, Format
from tokcheck.model.display import escape, quote, shell_path
from tokcheck.model.errors import FileError, ReadError
from tokcheck.readers.adapter import ADAPTER_CONFIG, with_base
from tokcheck.readers.gguf_purpose import accessory_kind
from tokcheck.runtimes.runtime import Model
from tokcheck.sources.hub.names import SCHEME, repository_in

_BASE_KEY = "base_model_name_or_path"


def can_be_base(model: Model) -> bool:
    """A lone tokenizer, a server or another adapter is a reference like any other, and no base."""
    return _is_whole_model(model.artifact) and model.config is not None and model.shows("ids")


def _is_whole_model(artifact: Artifact) -> bool:
    return artifact.format in (Format.FOLDER, Format.GGUF) and not artifact.adapter and not accessory_kind(artifact)


def ancestor_of(artifact: Artifact) -> str | Path:
    """The model with which `compare --base` compares one that is named alone."""
    if artifact.adapter is None:
        return find_ancestor(artifact)
    try:
        return base_name(artifact)
    except ReadError as error:
        raise ReadError(artifact.path, _with_advice(artifact, error.cause)) from error


def as_adapter(lora_gguf: Artifact) -> Artifact:
    return replace(lora_gguf, adapter=Adapter({}, has_tokenizer=False))


def with_named_base(artifact: Artifact, read: Callable[[object], Artifact]) -> Artifact:
    """Joins the adapter with the base that it names, or records why that cannot be done."""
    assert artifact.adapter is not None
    try:
        name = base_name(artifact)
    except ReadError as error:
        return _without_base(artifact, error.cause)
    try:
        base = read(name)
    except FileError as error:
        return _without_base(artifact, f"its base {quote(str(name), 200)} cannot be read ({escape(error.cause)})")
    if not _is_whole_model(base):
        return _without_base(artifact, f"its base {quote(str(name), 200)} is not a whole model")
    return with_base(artifact, base)


def _without_base(artifact: Artifact, cause: str) -> Artifact:
    assert artifact.adapter is not None
    return replace(artifact, adapter=replace(artifact.adapter, why_no_base=_with_advice(artifact, cause)))


def _with_advice(artifact: Artifact, cause: str) -> str:
    return f"{cause}; run `tokcheck compare --base BASE {shell_path(artifact.path)}`"


def base_name(artifact: Artifact) -> str | Path:
    """A folder on this computer, or a repository on the Hub. Only a local adapter may name a local base."""
    assert artifact.adapter is not None
    if artifact.format is Format.GGUF:
        try:
            return find_ancestor(artifact)
        except ReadError as error:
            raise ReadError(artifact.path, error.cause.rpartition("; ")[0] or error.cause) from error
    name, revision = map(artifact.adapter.config.get, ("model" if artifact.adapter.is_mlx else _BASE_KEY, "revision"))
    if not (isinstance(name, str) and name):
        raise ReadError(artifact.path, f"{ADAPTER_CONFIG} names no base")
    if found := next(filter(os.path.isdir, _local_places(artifact, name)), None):
        return found
    if repository := repository_in(name):
        is_pinned = isinstance(revision, str) and revision and revision.isprintable()
        return SCHEME + repository + (f"@{quote_for_url(str(revision), safe='')}" if is_pinned else "")
    raise ReadError(artifact.path, f"its base {quote(name, 200)} is neither a folder here nor `org/repo` on the Hub")


def _local_places(artifact: Artifact, name: str) -> Sequence[Path]:
    """A relative name starts from where the training script ran, which is usually here or above the adapter."""
    folder = artifact.source.local_path if artifact.source else None
    # On Windows, two leading slashes name another computer.
    if folder is None or name.replace("\\", "/").startswith("//"):
        return []
    above = Path(os.path.abspath(folder)).parents
    return [Path(name), *(parent / name for parent in list(above)[:2])]
