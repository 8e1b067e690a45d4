"""The characters that a model reads and a person does not see."""

from __future__ import annotations

import re

# Bidirectional overrides reorder what is shown, and tag characters spell ASCII invisibly.
_DECEPTIVE = r"\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f"
DECEPTIVE = re.compile(f"[{_DECEPTIVE}]")
_ALWAYS = rf"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u200b\u2060-\u2064\u3164\ufeff\U000e0100-\U000e01ef{_DECEPTIVE}]"
# Persian, Indic scripts and emoji need joiners and direction marks, but only beside their own characters.
_MARKS = r"[\u061c\u200c-\u200f]"
_STRAY = rf"(?<![^\x00-\x7f]){_MARKS}(?![^\x00-\x7f])|{_MARKS}{{3,}}"
_HIDDEN = re.compile(f"{_ALWAYS}|{_STRAY}")
_REGIONAL_FLAG = re.compile(r"\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f")


def hidden_characters(text: str) -> list[str]:
    return list(dict.fromkeys("".join(_HIDDEN.findall(_REGIONAL_FLAG.sub("", text)))))


def without_hidden_characters(text: str) -> str:
    return re.sub(f"({_REGIONAL_FLAG.pattern})|{_HIDDEN.pattern}", lambda found: found[1] or "", text)
