"""Finds the model from which another was derived."""

from __future__ import annotations

from tokcheck.model.artifact import Artifact
from tokcheck.model.errors import ReadError


def find_ancestor(artifact: Artifact) -> str:
    raise ReadError(artifact.path, "it does not name its base model")
