"""Ollama's local store: a manifest for each name, and blobs named by their hash."""

from __future__ import annotations

import os
import re
from pathlib import Path

from tokcheck.model.errors import ReadError
from tokcheck.sources.local import FileBlob

PREFIX = "ollama:"
_PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_NAME = re.compile(rf"(?:(?:({_PART}(?::\d+)?)/)?({_PART})/)?({_PART})(?::({_PART}))?")
_DIGEST = re.compile(r"sha256[:-]([0-9a-f]{64})")


def is_model_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def manifest_of(name: str) -> FileBlob:
    """`name` is `[host/][namespace/]model[:tag]`. Ollama matches it without regard to case."""
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise ReadError(PREFIX + name, "not an Ollama model name; write ollama:NAME or ollama:NAME:TAG")
    defaults = ("registry.ollama.ai", "library", "", "latest")
    steps = ["manifests", *(part or default for part, default in zip(parts.groups(), defaults, strict=True))]
    for root in _roots():
        if (path := _find(root, steps)) is not None:
            return FileBlob(str(path))
    places = " or ".join(map(str, _roots()))
    raise ReadError(PREFIX + name, f"no such model in {places}; pull it first, or set OLLAMA_MODELS")


def blob_of(manifest: FileBlob, digest: object, shown_as: str) -> FileBlob:
    match = _DIGEST.fullmatch(digest) if isinstance(digest, str) else None
    if match is None:
        raise ReadError(shown_as, "its manifest holds a digest that is not a SHA-256")
    try:
        return FileBlob(str(manifest.local_path.parents[4] / "blobs" / f"sha256-{match[1]}"))
    except ReadError as error:
        raise ReadError(shown_as, f"the blob sha256-{match[1][:12]}: {error.cause}; pull the model again") from error


def _roots() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen)]
    return [Path(os.path.expanduser("~/.ollama/models")), Path("/usr/share/ollama/.ollama/models")]


def _find(path: Path, steps: list[str]) -> Path | None:
    for step in steps:
        try:
            names = os.listdir(path)
        except PermissionError as error:
            raise ReadError(str(path), "permission denied") from error
        except OSError:
            return None
        found = step if step in names else next((name for name in names if name.lower() == step.lower()), None)
        if found is None:
            return None
        path /= found
    return path
