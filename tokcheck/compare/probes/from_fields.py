"""Probes made from the settings in which two tokenizer files differ, for effects that the built-in texts miss."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from tokcheck.compare.fields import FieldDifference
from tokcheck.compare.probes.from_tokens import is_text, spread

_SPACES = "\t\n\v\f\r\x1c\x85\xa0\u1680\u2003\u2028\u3000"
_CONTEXTS = ("{}", "a{}b", "{}a", "{0}{0}a", "a{}", "a {} b", "{0}{0}", " {}", "{} ", "a{}1", "{}\n")
_WORD_IN_PATTERN = re.compile(r"\\.(?:\{\w+\})?|(\w+|[^\x00-\x7f])")
_NUMBER = re.compile(r"\b\d{1,4}\b")
_MOST_VALUES = 200
_CHARACTERS_A_PROBE = 24


def field_probes(differences: Sequence[FieldDifference]) -> list[str]:
    """The texts that the settings name, words as long as the numbers that they name, and rare characters."""
    if not differences:
        return []
    values = [str(value) for it in differences for value in _leaves([it.expected, it.found])][:_MOST_VALUES]
    values = [value for value in values if len(value) < 1000]
    words = [word for value in values for word in _WORD_IN_PATTERN.findall(value)]
    named = spread(list(dict.fromkeys(filter(None, [*values, *words]))), _MOST_VALUES)
    lengths = {int(number) + more for value in values for number in _NUMBER.findall(value) for more in (0, 1, 2)}
    runs = [unit * length for length in sorted(lengths)[:32] for unit in "a1 ."]
    texts = [context.format(text) for text in (*named, *runs, *_SPACES) for context in _CONTEXTS]
    return list(filter(is_text, dict.fromkeys([*texts, *_rare_characters()])))


def _leaves(value: Any) -> Iterator[str | int]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    elif type(value) in (str, int):
        yield value


@cache
def _rare_characters() -> list[str]:
    """Both sides run the same library here, so characters of any age are fair."""
    codes = [*range(1, 0x600), *range(0x600, 0xD800, 37), *range(0x2000, 0x2200), *range(0xFB00, 0xFFF0, 3)]
    characters = "".join(map(chr, codes))
    return [characters[at : at + _CHARACTERS_A_PROBE] for at in range(0, len(characters), _CHARACTERS_A_PROBE)]
