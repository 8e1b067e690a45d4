"""What a model's keys, card, path and name say of where it came from. Nothing here uses the network."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from tokcheck.api.ancestry import base_models_in_metadata
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import shell_path
from tokcheck.model.errors import FileError
from tokcheck.readers.card import card_values
from tokcheck.readers.gguf_purpose import accessory_kind
from tokcheck.runtimes.runtime import Model
from tokcheck.sources.hub.names import SCHEME, repository_in
from tokcheck.sources.installed import cached_repositories, repository_shown_by

_SOURCE_KEYS = ("general.source.repo_url", "general.source.url", "general.source.huggingface.repository")
_SHORTEST_NAME = 4


class Lead(NamedTuple):
    """Repositories on the Hub, since a file must not send us to a local path or to another host."""

    repositories: Sequence[str]
    reason: str  # completes "it was taken because"
    # Without weights to compare, an ancestor cannot be told from the source, so what the lead says decides.
    names_ancestor: bool = False


def lead_of(names: Iterable[str], reason: str, names_ancestor: bool = False) -> Lead:
    return Lead(list(dict.fromkeys(filter(None, map(repository_in, names)))), reason, names_ancestor)


def card_lead(artifact: Artifact, card: str, is_quant: bool) -> Lead:
    """The card of a quant names its source. That of a folder names an ancestor, unless it says that it is a quant."""
    names, relations = [], []
    with suppress(FileError):
        names, relations = card_values(artifact, "base_model"), card_values(artifact, "base_model_relation")
    return lead_of(names, f"{card} names it", "quantized" not in relations if relations else not is_quant)


def is_quant(artifact: Artifact) -> bool:
    return artifact.format is Format.GGUF or not artifact.document("config.json").keys().isdisjoint(
        ("quantization", "quantization_config")
    )


def stated_leads(artifact: Artifact) -> list[Lead]:
    """The likeliest first."""
    header = artifact.content if artifact.format is Format.GGUF else None
    by_key = [lead_of([header.value(key, str) or ""], f"the file's {key} names it") for key in _SOURCE_KEYS if header]
    return [*by_key, card_lead(artifact, "the model card", is_quant(artifact))]


def download_repository(artifact: Artifact) -> str | None:
    return None if artifact.path.startswith(SCHEME) or not artifact.source else repository_shown_by(artifact.path)


def weaker_leads(artifact: Artifact) -> list[Lead]:
    if artifact.format is not Format.GGUF:
        return []
    names = [_plain(name) for name in (artifact.content.value("general.name", str) or "", PurePath(artifact.path).stem)]
    cached = {repository: _plain(repository.partition("/")[2]) for repository in cached_repositories()}
    alike = [
        it for it, name in cached.items() if len(name) >= _SHORTEST_NAME and any(own.startswith(name) for own in names)
    ]
    longest = max((len(cached[it]) for it in alike), default=0)
    return [
        lead_of(
            [it for it in alike if len(cached[it]) == longest and "gguf" not in cached[it]],
            "the Hub's cache holds it under the file's name",
        ),
        # The converter copies these keys from the source's own card.
        lead_of(base_models_in_metadata(artifact), "the file's general.base_model names it", names_ancestor=True),
    ]


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


class SuggestedComparisons:
    """For the end of a report. It suggests a command only if all the models have the same leads, as a release does."""

    def __init__(self) -> None:
        self._leads: dict[str, tuple[str, ...]] = {}

    def consider(self, model: Model) -> None:
        artifact = model.artifact
        if artifact.adapter or not model.shows("files") or accessory_kind(artifact):
            return
        leads = [*stated_leads(artifact), *weaker_leads(artifact)]
        repositories = [repository for lead in leads for repository in lead.repositories]
        if is_quant(artifact) and (own := download_repository(artifact)):
            repositories.append(own)
        self._leads[model.path] = tuple(repositories)

    def commands(self) -> tuple[str, ...]:
        if len(set(self._leads.values())) != 1 or not any(self._leads.values()):
            return ()
        return (f"tokcheck compare {shell_path(next(iter(self._leads)))}",)
