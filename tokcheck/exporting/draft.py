"""What a writer gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Draft(NamedTuple):
    """One way to write a tokenizer. Where a format offers a choice, a writer yields several, the likeliest first."""

    files: Mapping[str, bytes]  # by name within a folder; a format of one file has the name ""
    notices: Sequence[str] = ()
    pattern: str | None = None  # the split pattern, for a format that leaves it to the caller
