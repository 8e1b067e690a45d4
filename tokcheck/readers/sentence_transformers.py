"""The files with which sentence-transformers turns a folder into an embedding model."""

from __future__ import annotations

from collections.abc import Mapping

from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import POOLING_CONFIG

MODULES = "modules.json"


def makes_embeddings(folder: Artifact) -> bool:
    """A list of modules that cannot be read counts too, since nothing else writes such a file."""
    return MODULES in folder.documents or MODULES in folder.unreadable or pooling_config(folder) is not None


def pooling_config(folder: Artifact) -> Mapping[str, object] | None:
    return next((folder.document(file) for file in folder.documents if POOLING_CONFIG.fullmatch(file)), None)


def pools_last_token(folder: Artifact) -> bool:
    config = pooling_config(folder) or {}
    return bool(config.get("pooling_mode_lasttoken")) or config.get("pooling_mode") == "lasttoken"
