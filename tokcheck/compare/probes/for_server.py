"""Fewer probes, for a server that takes one text in each request."""

from __future__ import annotations

from collections.abc import Sequence

from tokcheck.compare.probes.from_tokens import spread
from tokcheck.model.batches import batches
from tokcheck.runtimes.runtime import Model

_PACKED_CHARACTERS = 1000
# A server that allows fewer texts than this has to run its model on each, so it is sent no long ones.
_FEWEST_TO_PACK = 100


def most_probes(*models: Model) -> int | None:
    """None if any number of texts may be tried."""
    return min(filter(None, (model.tokenizer.most_probes for model in models)), default=None)


def condensed(texts: Sequence[str], most: int) -> list[str]:
    """A sample of the texts alone, since some faults show only at a text's ends, and all of them joined into a few."""
    packed = ["\n".join(group) for group in batches(texts, _PACKED_CHARACTERS)] if most >= _FEWEST_TO_PACK else []
    packed = spread(packed, most // 2)
    return list(dict.fromkeys([*texts[:8], *spread(texts, most - len(packed) - 8), *packed]))
