"""Opens a repository from the Hub's cache where that will do, and from the Hub otherwise."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from tokcheck.model.blob import MODEL_CARD, Folder
from tokcheck.model.errors import ReadError
from tokcheck.model.run import Run
from tokcheck.sources.hub import client
from tokcheck.sources.hub.names import MAIN, HubName
from tokcheck.sources.hub.repository import HubBlob, Listing, cached_listing, listing_of, pinned_listings

_CONFIGS = {"config.json", "tokenizer_config.json"}
_VOCABULARIES = {"tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt", "tekken.json"}


def pin_to_cache(repository: str, run: Run, wants_weights: bool) -> bool:
    """If the cache holds the model, the run reads it from there and sends no request for it."""
    try:
        found = cached_listing(HubName(repository))
    except ReadError:
        return False
    has_weights = any(name.endswith(".safetensors") for name in found.files)
    if not found.files >= _CONFIGS or _VOCABULARIES.isdisjoint(found.files) or (wants_weights and not has_weights):
        return False
    pinned_listings(run)[repository, MAIN] = found
    return True


def open_card(repository: str, run: Run) -> Folder:
    """A folder that holds the model card alone."""
    remote = HubName(repository, path=MODEL_CARD)
    with suppress(ReadError):
        if MODEL_CARD in (found := cached_listing(remote)).files:
            return _with_card(remote, found)
    if client.is_offline():
        raise ReadError(str(remote), client.NOT_CACHED)
    if (commit := client.commit_with(remote, MAIN)) is None:
        raise ReadError(str(remote), "the repository has no model card")
    return _with_card(remote, Listing(commit, frozenset([MODEL_CARD])))


def _with_card(remote: HubName, found: Listing) -> Folder:
    return Folder(str(remote), {MODEL_CARD: partial(HubBlob, remote, found)})


def holds_only_ggufs(repository: str, run: Run) -> bool:
    files = listing_of(HubName(repository), run).files
    return _VOCABULARIES.isdisjoint(files) and any(name.lower().endswith(".gguf") for name in files)
