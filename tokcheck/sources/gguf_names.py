"""What the names of a release's GGUF files tell about them. The conventions are llama.cpp's (common/download.cpp)."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

_DRAFT_PREFIX = re.compile(r"(?:^|[/\\])(mtp|dflash|eagle3|dspark)-[^/\\]*$")
_NOT_A_MODEL = re.compile(r"(?i)mmproj[^/]*$|imatrix\.gguf$|-(?!00001)\d{5}-of-\d{5}\.gguf$")
# A whole model may have one of these words in its name too, to say that it includes its draft head.
_MAY_BE_A_DRAFT = re.compile(r"(?i)mtp|dflash|eagle|dspark|draft|assistant")


def draft_prefix(path: str) -> str | None:
    """The kind of speculative draft that a file is named as."""
    found = _DRAFT_PREFIX.search(path)
    return found[1] if found else None


def may_be_a_model(name: str) -> bool:
    return name.lower().endswith(".gguf") and not _NOT_A_MODEL.search(name) and not draft_prefix(name)


def first_model(names: Sequence[str], is_accessory: Callable[[str], bool]) -> str | None:
    """The first file that is a model. `is_accessory` reads megabytes, so a lone file with a usual name is trusted."""
    if len(names) == 1 and not _MAY_BE_A_DRAFT.search(names[0]):
        return names[0]
    return next((name for name in names if not is_accessory(name)), None)
