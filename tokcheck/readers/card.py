"""A model card, and the metadata at its top."""

from __future__ import annotations

import re

from tokcheck.model import limits
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import MODEL_CARD, Blob, Folder
from tokcheck.model.errors import ReadError
from tokcheck.model.memo import memoized

_METADATA = re.compile(r"(?s)\s*---[ \t]*\n(.*?\n)---")


def card_values(artifact: Artifact, *keys: str) -> list[str]:
    """The texts under these keys. Raises `ReadError` if they are not valid YAML."""
    metadata = found[1] if (found := _METADATA.match(card_text(artifact))) else ""
    # Only these entries are parsed, since a card's benchmark results can take YAML a second.
    entries = re.findall(rf"(?m)^(?:{'|'.join(keys)}) *:.*\n(?:[-#\s\]].*\n|\n)*", metadata)
    if not entries:
        return []
    import yaml

    try:
        values = list(yaml.safe_load("".join(entries)).values())
    except Exception as error:  # YAML's own errors, and whatever its values provoke
        card = _card(artifact)
        raise ReadError(card.name if card else MODEL_CARD, "the metadata at its top is not valid YAML") from error
    return [
        item for value in values for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)
    ]


@memoized
def card_text(artifact: Artifact) -> str:
    card = _card(artifact)
    return card.read(0, limits.MAX_TEXT_BYTES).decode("utf-8-sig", "replace").replace("\r\n", "\n") if card else ""


def _card(artifact: Artifact) -> Blob | None:
    source = artifact.source
    if isinstance(source, Folder):
        return source.open(MODEL_CARD) if MODEL_CARD in source.files else None
    return source.model_card() if source else None
