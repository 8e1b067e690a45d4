"""Finds the source of a model that is named alone, and confirms it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tokcheck.api.inputs import open_model
from tokcheck.api.leads import Lead, card_lead, download_repository, is_quant, stated_leads, weaker_leads
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.lineage import Relation, lineage_of
from tokcheck.compare.verdict import tensor_count
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import MODEL_CARD
from tokcheck.model.display import listing, shell_path
from tokcheck.model.errors import FileError, ReadError
from tokcheck.model.run import Run
from tokcheck.runtimes.runtime import Model
from tokcheck.sources.hub.names import SCHEME

# A merge may name dozens, and each costs a download.
_MOST_TRIED = 6


class FoundSource(NamedTuple):
    repository: str
    model: Model
    candidate: Model
    reason: str
    is_ancestor: bool
    confirmed_by: list[str]
    is_from_cache: bool


def find_source(candidate: Model, run: Run) -> FoundSource:
    """The source, or else the nearest ancestor. Raises `ReadError` if there is none, or there are several."""
    ancestors: list[FoundSource] = []
    rejected: dict[str, str] = {}
    tried: set[str] = set()
    for lead in _leads(candidate.artifact, run, rejected):
        fitting = []
        for repository in [it for it in lead.repositories if it not in tried][:_MOST_TRIED]:
            tried.add(repository)
            try:
                fitting.append(_confirmed(repository, lead, candidate, run))
            except FileError as error:
                rejected[repository] = error.cause
        if sources := [it for it in fitting if not it.is_ancestor]:
            return _only(sources, candidate)
        ancestors = ancestors or fitting
    if ancestors:
        return _only(ancestors, candidate)
    reasons = "; ".join(f"{repository}: {cause}" for repository, cause in rejected.items())
    what = f"no source was confirmed ({reasons})" if rejected else "nothing in its keys, card or path names its source"
    raise ReadError(candidate.path, f"{what}; name it: {_command('SOURCE', candidate)}")


def _command(reference: str, candidate: Model) -> str:
    return f"`tokcheck compare {reference} {shell_path(candidate.path)}`"


def _only(fitting: list[FoundSource], candidate: Model) -> FoundSource:
    if len(fitting) == 1:
        return fitting[0]
    first, names = fitting[0], listing(it.repository for it in fitting)
    command = _command(("--base " if first.is_ancestor else "") + first.model.path, candidate)
    raise ReadError(candidate.path, f"several models may be its source ({names}); name one, as in {command}")


def _leads(artifact: Artifact, run: Run, rejected: dict[str, str]) -> Iterator[Lead]:
    yield from stated_leads(artifact)
    if own := download_repository(artifact):
        from tokcheck.sources.hub.cached import open_card

        try:
            card = Artifact(SCHEME + own, Format.FOLDER, source=open_card(own, run))
            yield card_lead(card, f"the card of {own}, from which it was downloaded,", is_quant(artifact))
        except FileError as error:
            rejected[f"{own}/{MODEL_CARD}"] = error.cause
        if artifact.format is Format.GGUF:
            yield Lead([own], "it was downloaded from there")
    yield from weaker_leads(artifact)


def _confirmed(repository: str, lead: Lead, candidate: Model, run: Run) -> FoundSource:
    """Raises `FileError` if the repository cannot be read, or holds another model."""
    model, is_from_cache = _opened(repository, bool(candidate.tensors), run)
    comparison = Comparison(model, candidate, replace(run, is_ancestor=False))
    relation, reason, _ = lineage_of(comparison)
    if relation not in (Relation.SOURCE, Relation.ANCESTOR):
        raise ReadError(model.path, reason)
    tensors = tensor_count(comparison)
    has_weights = bool(tensors and tensors.compared)
    has_shapes = all(side.config and side.config.hidden for side in (model, candidate))
    is_ancestor = relation is Relation.ANCESTOR or (lead.names_ancestor and not has_weights)
    checks = {"vocabulary": True, "shapes": has_shapes, "weights": has_weights and not is_ancestor}
    confirmed_by = [name for name, agrees in checks.items() if agrees]
    return FoundSource(repository, model, candidate, lead.reason, is_ancestor, confirmed_by, is_from_cache)


def _opened(repository: str, wants_weights: bool, run: Run) -> tuple[Model, bool]:
    """From the cache, if that holds all that is needed or the Hub cannot be asked. Says whether it came from there."""
    from tokcheck.sources.hub.cached import pin_to_cache

    is_from_cache = pin_to_cache(repository, run, wants_weights)
    try:
        return _folder(repository, run), is_from_cache
    except FileError:
        with suppress(FileError):
            if wants_weights and not is_from_cache and pin_to_cache(repository, run, wants_weights=False):
                return _folder(repository, run), True
        raise


def _folder(repository: str, run: Run) -> Model:
    """Another GGUF of the model is no source: it may have the same faults."""
    from tokcheck.sources.hub.cached import holds_only_ggufs

    if holds_only_ggufs(repository, run):
        raise ReadError(SCHEME + repository, "it holds only GGUFs")
    return open_model(SCHEME + repository, run)
