"""A token table, held as columns."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

from tokcheck.model.memo import Memo, memoized
from tokcheck.model.spelling import Spelling, from_byte_level, meaning_of


class Kind(IntEnum):
    """A token's type. GGUF and SentencePiece share these numbers."""

    UNDEFINED = 0
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


SPECIAL_KINDS = frozenset({Kind.CONTROL, Kind.UNKNOWN})
# These are cut out of the text whole, before any merging.
WHOLE_KINDS = SPECIAL_KINDS | {Kind.USER_DEFINED}
_ONLY_NORMAL = frozenset({Kind.NORMAL})
BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
PLACEHOLDER = re.compile(r"▁?\[PAD\d+\]")


@dataclass(frozen=True)
class Matching:
    """How an added token is found in text."""

    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    single_word: bool = False


@dataclass(frozen=True)
class Vocab:
    texts: Sequence[str]  # as stored; invalid UTF-8 is held by `surrogateescape`
    kinds: bytes
    spelling: Spelling
    scores: Sequence[float] | None = None
    merges: Sequence[str] | None = None  # "left right"
    matching: dict[int, Matching] = field(default_factory=dict)
    memo: Memo = field(default_factory=Memo, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def index(self) -> dict[str, int]:
        """The first id of each stored text."""
        return first_ids(self)

    def find(self, text: str) -> int | None:
        """The first id of a text. For a single lookup, this scan is faster than building `index`."""
        try:
            return self.texts.index(text)
        except ValueError:
            return None

    def has(self, token_id: int | None) -> bool:
        return token_id is not None and 0 <= token_id < len(self.texts)

    def kind(self, token_id: int) -> Kind:
        return Kind(self.kinds[token_id])

    def meaning(self, token_id: int) -> str:
        """The text that a token stands for, whichever way its format spells it."""
        text, kind = self.texts[token_id], self.kinds[token_id]
        if kind in SPECIAL_KINDS or kind == Kind.BYTE:
            return text
        if kind == Kind.USER_DEFINED:
            return text.replace("▁", " ") if self.spelling is Spelling.METASPACE else text
        return meaning_of(text, self.spelling)

    def surface(self, token_id: int) -> bytes:
        """The bytes of text that a token covers."""
        if self.kinds[token_id] == Kind.BYTE and BYTE_TOKEN.fullmatch(self.texts[token_id]):
            return bytes([int(self.texts[token_id][3:5], 16)])
        return self.meaning(token_id).encode("utf-8", "surrogateescape")

    def surfaces(self, ids: Iterable[int]) -> bytes:
        """The bytes that these tokens cover together. An id without a token covers none."""
        known = list(filter(self.has, ids))
        if self.spelling is Spelling.BYTE_LEVEL and _ONLY_NORMAL.issuperset(map(self.kinds.__getitem__, known)):
            raw = from_byte_level("".join(map(self.texts.__getitem__, known)))
            if raw is not None:
                return raw
        return b"".join(map(self.surface, known))

    def ids_of(self, *kinds: Kind) -> list[int]:
        return ids_of_kind(self.kinds, *kinds)

    def is_placeholder(self, token_id: int) -> bool:
        """Whether this is filler: what a converter writes for an id that has no token."""
        return not self.texts[token_id] or PLACEHOLDER.fullmatch(self.texts[token_id]) is not None


def ids_of_kind(kinds: bytes, *wanted: Kind) -> list[int]:
    pattern = re.compile(b"[%s]" % re.escape(bytes(wanted)))
    return [match.start() for match in pattern.finditer(kinds)]


@memoized
def first_ids(vocab: Vocab) -> dict[str, int]:
    return dict(zip(reversed(vocab.texts), range(len(vocab) - 1, -1, -1), strict=True))
