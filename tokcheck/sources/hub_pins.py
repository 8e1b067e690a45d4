"""Keeps a branch at one commit for a whole run, even if somebody pushes meanwhile."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokcheck.sources.hub.listing import Listing

# By repository and revision.
_listings: ContextVar[dict[tuple[str, str], Listing] | None] = ContextVar("listings", default=None)


def pinned() -> dict[tuple[str, str], Listing]:
    """Outside `pinning`, each name is pinned for itself."""
    listings = _listings.get()
    return {} if listings is None else listings


@contextmanager
def pinning() -> Iterator[None]:
    token = _listings.set(pinned())
    try:
        yield
    finally:
        _listings.reset(token)
