"""What a library sends back, besides plain ids and texts."""

from __future__ import annotations

from typing import NamedTuple


class Failed(NamedTuple):
    """Stands in for the result of an input on which the runtime raised an exception."""

    message: str


class Joined(NamedTuple):
    """One text or two, with the special tokens that the runtime puts around them."""

    ids: list[int]
    type_ids: list[int] | None  # None if the runtime has no such thing


# The second is None for a single text.
TextPair = tuple[str, str | None]
