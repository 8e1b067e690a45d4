"""Finds the model from which another was derived."""

from __future__ import annotations

import re

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import listing, quote
from tokcheck.model.errors import ReadError
from tokcheck.readers.card import card_values
from tokcheck.sources.hub.names import SCHEME, repository_in

_BASE_KEY = re.compile(r"general\.base_model\.\d+\.repo_url")
_ADVICE = "name the ancestor before it"


def find_ancestor(artifact: Artifact) -> str:
    """Always a repository on the Hub: a file must not send us to a local path or to another host."""
    stated = base_models_in_metadata(artifact)
    if not any(map(repository_in, stated)):
        stated += _in_card(artifact)
    repositories = list(dict.fromkeys(filter(None, map(repository_in, stated))))
    if len(repositories) == 1:
        return SCHEME + repositories[0]
    if repositories:
        raise ReadError(artifact.path, f"it names several base models ({listing(repositories)}); {_ADVICE}")
    if stated:
        raise ReadError(artifact.path, f"its base model {quote(stated[0])} is not a repository on the Hub; {_ADVICE}")
    raise ReadError(artifact.path, f"it does not name its base model, in its metadata or a model card; {_ADVICE}")


def base_models_in_metadata(artifact: Artifact) -> list[str]:
    if artifact.format is not Format.GGUF:
        return []
    header = artifact.content
    return [url for key in header.metadata if _BASE_KEY.fullmatch(key) and (url := header.value(key, str))]


def _in_card(artifact: Artifact) -> list[str]:
    try:
        return card_values(artifact, "base_model")
    except ReadError as error:
        raise ReadError(error.path, f"{error.cause}; {_ADVICE}") from error
