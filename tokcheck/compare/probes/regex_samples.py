"""Makes texts that a regular expression matches.

The patterns are written for Oniguruma, fancy-regex or C++, and the libraries that generate samples read only Python's
syntax, which has no `\\p{L}`. What is misread here only gives a text that does not match, and `match_ends` tells that.
"""

from __future__ import annotations

import random
import re
import string
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

Draw = Callable[[], float]
Sampler = Callable[[Draw], str]

_ESCAPE = r"\\(?:[xopP]\{[^}]*\}|x\w\w|u\w{4}|U\w{8}|[pP]\w|k<\w+>|.)"
_SET = r"\[\^?\]?(?:\\.|\[(?:\\.|[^\]\\])*\]|[^\]\\])*\]"
_GROUP = r"\((?:\?(?:<?[=!]|P?<\w+>|[-a-z]*:|>|[-a-z]+(?=\))))?"
_PART = re.compile(rf"({_ESCAPE}|{_SET}|{_GROUP}|.)((?:[?*+]|\{{\d*,?\d*\}})[?+]?)?", re.DOTALL)
_CODE_POINT = re.compile(r"\\x\{(\w+)\}|\\u(\w{4})|\\U(\w{8})|\\x(\w\w)")
_BACK_REFERENCE = re.compile(r"\\[1-9k]")
_WITHOUT_WIDTH = {"^", "$", r"\A", r"\z", r"\Z", r"\b", r"\B", r"\G", r"\K"}
_REPEATS = {"?": (0, 1), "*": (0, 3), "+": (1, 3)}
# Tried first for a class, since tokens are made of such characters.
_COMMON = string.printable + "éßñÅœжЯλΩאبकि中あカ한ไ\u0301ʰǅ٣½Ⅻ€©—“”、。🙂\xa0\u3000\u200b\x85"
_LONGEST_RUN, _DEEPEST, _LONGEST_PATTERN = 1000, 40, 20_000
_SECONDS_A_MATCH = 0.05


@lru_cache(maxsize=256)
def regex_samples(pattern: str, tries: int = 48) -> tuple[str, ...]:
    parts = [(found[1], found[2] or "") for found in _PART.finditer(pattern[:_LONGEST_PATTERN])]
    # Of all its methods, only `random()` gives the same numbers in every version of Python.
    branches, draw = _branches(parts[::-1], 0), random.Random(0).random
    rounds = max(tries // len(branches), 1)
    return tuple(filter(None, dict.fromkeys(sampler(draw) for _ in range(rounds) for sampler in branches)))


def match_ends(pattern: str, text: str) -> set[int]:
    """The places at which a match starts or ends. None are found with a pattern that Python cannot run in time."""
    compiled = _compiled(pattern)
    try:
        found = compiled.finditer(text, timeout=_SECONDS_A_MATCH) if compiled else ()
        return {place for match in found for place in match.span()}
    except TimeoutError:
        return set()


def _branches(parts: list[tuple[str, str]], depth: int) -> list[Sampler]:
    """Takes parts from the end of the list, up to the one that closes this group. That one is left."""
    branches: list[list[Sampler]] = [[]]
    while parts and (parts[-1][0] != ")" or not depth):
        part, repeat = parts.pop()
        if part == "|":
            branches.append([])
        elif part.startswith("(") and depth < _DEEPEST:
            inner = _branches(parts, depth + 1)
            repeat = parts.pop()[1] if parts else ""
            if not part.endswith("!"):
                branches[-1].append(_repeated(_one_of(inner), repeat))
        elif _BACK_REFERENCE.match(part) and branches[-1]:
            branches[-1][-1] = _repeated(branches[-1][-1], "{2}")  # it usually names the group before it
        elif part not in _WITHOUT_WIDTH:
            branches[-1].append(_repeated(_character(part), repeat))
    return [_in_turn(samplers) for samplers in branches]


def _in_turn(samplers: Sequence[Sampler]) -> Sampler:
    return lambda draw: "".join(sampler(draw) for sampler in samplers)


def _one_of(samplers: Sequence[Sampler]) -> Sampler:
    return lambda draw: samplers[int(draw() * len(samplers))](draw)


def _repeated(sampler: Sampler, repeat: str) -> Sampler:
    """Half of the runs are of one text, which a back reference needs. Some are too long by one, to try the bound."""
    if not repeat:
        return sampler
    bounds = [int(number) for number in re.findall(r"\d{1,6}", repeat)]
    low, high = _REPEATS.get(repeat[0]) or (min(bounds, default=0), max(bounds, default=0) + 1)

    def sample(draw: Draw) -> str:
        times, is_uniform = low + int(draw() * (high - low + 1)), draw() < 0.5
        text = unit = sampler(draw) if times else ""
        for _ in range(times - 1):
            if not unit or len(text) > _LONGEST_RUN:
                break
            text += unit if is_uniform else sampler(draw)
        return text

    return sample


def _character(part: str) -> Sampler:
    choices = part if len(part) == 1 and part != "." else _members(part)
    return lambda draw: choices[int(draw() * len(choices))] if choices else ""


@lru_cache(maxsize=1024)
def _members(character_class: str) -> str:
    """Common members, and those at the ends of its ranges."""
    if (compiled := _compiled(character_class)) is None:
        return ""
    codes = (int(next(filter(None, found)), 16) for found in _CODE_POINT.findall(character_class))
    named = character_class + "".join(chr(code) for code in codes if code < 0x110000)
    members = compiled.findall("".join(dict.fromkeys(named + _COMMON))) or compiled.findall(_assigned())[:40]
    return "".join(member for member in members if isinstance(member, str))


@cache
def _assigned() -> str:
    return "".join(filter(str.isprintable, map(chr, range(0x20000)))) + "".join(map(chr, range(1, 0x20)))


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> Any:
    import regex

    in_python = re.sub(r"\\x\{([0-9a-fA-F]{1,6})\}", lambda found: rf"\U{found[1]:0>8}", pattern)
    try:
        return regex.compile(in_python.replace(r"\z", r"\Z").replace(r"\h", "[0-9a-fA-F]"), regex.MULTILINE)
    except (regex.error, ValueError, OverflowError, RecursionError):
        return None
