"""Text that looks like a special token."""

from __future__ import annotations

import difflib
import re

from tokcheck.runtimes.runtime import Loaded

# One bar may be missing, since that is the commonest typo.
MARKER = re.compile(r"<[|｜][^<>\s]{1,48}>|</?[A-Za-z_][\w:▁-]{0,48}[|｜]?>|\[/?[A-Z][A-Z_]{2,31}\]")
BARRED = re.compile(r"<[|｜][^<>\s]{1,48}>")
_SIMILAR_ENOUGH = 0.86
_LOOK_ALIKES = str.maketrans("｜▁-", "|__")


def nearest_token(model: Loaded, marker: str) -> str | None:
    """The whole token of which this is most likely a misspelling."""
    texts = (model.vocab.texts[token_id] for token_id in model.whole_ids)
    tokens = {text.translate(_LOOK_ALIKES).lower(): text for text in texts if abs(len(text) - len(marker)) <= 2}
    close = difflib.get_close_matches(marker.translate(_LOOK_ALIKES).lower(), tokens, 1, _SIMILAR_ENOUGH)
    return tokens[close[0]] if close and tokens[close[0]] != marker else None
