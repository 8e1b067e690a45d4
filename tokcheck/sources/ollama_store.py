"""Ollama's local store: a manifest for each name, and blobs named by their hash."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from tokcheck.model.errors import ReadError
from tokcheck.sources.local import FileBlob

PREFIX = "ollama:"
_PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_NAME = re.compile(rf"(?:(?:({_PART}(?::\d+)?)/)?({_PART})/)?({_PART})(?::({_PART}))?")
_DIGEST = re.compile(r"sha256[:-]([0-9a-f]{64})")
_DEFAULTS = ("registry.ollama.ai", "library", "", "latest")
# Those of Ollama's own installer for Linux, and of the distributions' packages.
_ROOTS_OF_SERVICES = ("/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama")


def is_model_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def manifest_of(name: str) -> FileBlob:
    """`name` is `[host/][namespace/]model[:tag]`. Ollama matches it without regard to case."""
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise ReadError(PREFIX + name, "not an Ollama model name; write ollama:NAME or ollama:NAME:TAG")
    steps = ["manifests", *(part or default for part, default in zip(parts.groups(), _DEFAULTS, strict=True))]
    for root in roots():
        if (path := _find(root, steps)) is not None:
            return FileBlob(str(path))
    places = " or ".join(map(str, roots()))
    raise ReadError(PREFIX + name, f"no such model in {places}; pull it first, or set OLLAMA_MODELS")


def is_store(folder: str) -> bool:
    return all(os.path.isdir(os.path.join(folder, name)) for name in ("manifests", "blobs"))


def is_manifest(path: str) -> bool:
    parents = Path(os.path.abspath(path)).parents
    return len(parents) > 4 and parents[3].name == "manifests" and is_store(str(parents[4])) and os.path.isfile(path)


def name_of(manifest: Path) -> str:
    """`ollama:NAME` if that name leads to this manifest, and otherwise its path."""
    host, namespace, model, tag = manifest.parts[-4:]
    name = f"{host}/{namespace}/{model}:{tag}".removeprefix(f"{_DEFAULTS[0]}/").removeprefix(f"{_DEFAULTS[1]}/")
    with suppress(ReadError, OSError):
        if manifest.samefile(manifest_of(name).local_path):
            return PREFIX + name
    return str(manifest)


def blob_of(manifest: FileBlob, digest: object, shown_as: str) -> FileBlob:
    match = _DIGEST.fullmatch(digest) if isinstance(digest, str) else None
    if match is None:
        raise ReadError(shown_as, "its manifest holds a digest that is not a SHA-256")
    try:
        return FileBlob(str(Path(os.path.abspath(manifest.absolute_path)).parents[4] / "blobs" / f"sha256-{match[1]}"))
    except ReadError as error:
        raise ReadError(shown_as, f"the blob sha256-{match[1][:12]}: {error.cause}; pull the model again") from error


def roots() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen)]
    return [Path(os.path.expanduser("~/.ollama/models")), *map(Path, _ROOTS_OF_SERVICES)]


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
