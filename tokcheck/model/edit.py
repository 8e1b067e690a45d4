"""A change, said without reference to any format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tokcheck.model.vocab import Kind


@dataclass(frozen=True)
class Row:
    text: str  # in the spelling of the table that receives it
    kind: Kind
    score: float = 0.0


@dataclass(frozen=True)
class TableChange:
    rows: Mapping[int, Row]
    size: int | None = None  # None keeps the size, or grows it to hold the rows


class _Unchecked:
    def __repr__(self) -> str:
        return "UNCHECKED"


UNCHECKED: Any = _Unchecked()


@dataclass(frozen=True)
class Edit:
    """Gives `setting` a new value.

    | setting | value |
    |---|---|
    | a role such as `eos` | a token id, or None |
    | `add_bos`, `add_eos`, `add_space_prefix`, `ignore_merges` | a bool |
    | `stops` | every id that must end generation |
    | `tokens` | a `TableChange` |
    | `kinds`, `matching` | a `Kind` or `Matching` by token id |
    | `scores`, `merges` | the whole column |
    | `algorithm`, `pre`, `prefix_scheme` | a name |
    | `normalizer`, `splitter` | what `Pipeline` holds under that name |
    | `template` | the text, or None; `key` is its name |
    | `key` | a raw value, or None to delete it; `key` is a GGUF key, or `FILE:dotted.path` in a folder |
    """

    setting: str
    value: Any
    key: str = ""
    safe: bool = True
    old: Any = UNCHECKED
