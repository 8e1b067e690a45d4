"""Probes made from tokens and merges, to reach the ones that differ."""

from __future__ import annotations

import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, islice
from typing import TypeVar

from tokcheck.compare.probes.built_in import mixtures
from tokcheck.knowledge.tiktoken import FULLY_MERGED
from tokcheck.model.memo import memoized
from tokcheck.model.spelling import UNREACHABLE, Spelling, from_byte_level, meaning_of, to_byte_level
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes.merging import MergeTable, merge, merge_ranks, merged_texts, surely_whole

T = TypeVar("T")
_NOT_TEXT = re.compile(f"[\ud800-\udfff{UNREACHABLE}\0]")
_LONG_RUN = re.compile(r"([^\0])(?=\1{4})")
_PATTERN_LITERAL = re.compile(r"[^\x00-\x7f]")
_IS_NORMAL = bytes(kind == Kind.NORMAL for kind in range(256))
_MOST_SHAPES = 4000
_FIRST_MERGED = 5000


def is_text(text: str) -> bool:
    """Whether a user could type this. A token that is only part of a character cannot be typed."""
    return bool(text) and len(text) < 4096 and not _NOT_TEXT.search(text)


def spread(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` of the items, evenly spaced from the first to the last."""
    if len(items) <= most:
        return list(items)
    return [items[place * (len(items) - 1) // (most - 1)] for place in range(most)]


def token_probes(vocab: Vocab, ids: Iterable[int]) -> list[str]:
    """Texts that should reach each token, whether or not a space is put in front."""
    return _reaching(vocab.surface(i).decode("utf-8", "surrogateescape") for i in ids if vocab.has(i))


def merge_probes(vocab: Vocab, merges: Iterable[str]) -> list[str]:
    """Texts to which each merge applies, even if what it makes is no token."""
    return _reaching(meaning_of(text, vocab.spelling) for text in merged_texts(merges))


def _reaching(meanings: Iterable[str]) -> list[str]:
    return _typeable(form for text in meanings for form in (text, text.removeprefix(" "), "\n" + text, "q" + text))


def rival_probes(vocab: Vocab, ids: Iterable[int]) -> list[str]:
    """Texts in which each token competes for its characters with others, so that merge order shows."""
    table = "\0" + "\0".join(vocab.texts) + "\0"
    found: list[str] = []
    for text in (vocab.texts[i] for i in ids if vocab.has(i) and 0 < len(vocab.texts[i]) <= 32):
        found += _containing(table, text, 12)
        for cut in spread(range(1, len(text)), 4):
            found += [text[:cut] + rival for rival in _containing(table, "\0" + text[cut:], 5)]
            found += [rival + text[cut:] for rival in _containing(table, text[:cut] + "\0", 5)]
    meanings = [meaning_of(text, vocab.spelling) for text in found]
    return _typeable(form for text in meanings for form in (text, "\n" + text, text + "q"))


def straddling_probes(vocab: Vocab, texts: Sequence[str]) -> list[str]:
    """Each text with what follows or precedes it in a token, so that a cut at either of its ends goes through one."""
    table, found = _meanings(vocab), []
    for text in filter(is_text, texts):
        found += _containing(table, text, 4)
        for match in islice(re.finditer(f"{re.escape(text[-1])}([^\0]+)", table), 2):
            found.append(text + match[1])
        for match in islice(re.finditer(f"{re.escape(text[0])}(?<=[^\0].)", table, re.DOTALL), 2):
            found.append(table[table.rindex("\0", 0, match.start()) + 1 : match.start()] + text)
    return _typeable(found)


@memoized
def _meanings(vocab: Vocab) -> str:
    """Every ordinary token's text, each between two NULs."""
    return "\0" + _ordinary_tokens(vocab).decode("utf-8", "surrogateescape") + "\0"


def _containing(table: str, part: str, most: int) -> list[str]:
    tokens: list[str] = []
    start = table.find(part)
    while start >= 0 and len(tokens) < most:
        place = start + part.startswith("\0")
        tokens.append(table[table.rindex("\0", 0, place) + 1 : table.index("\0", place)])
        start = table.find(part, start + len(part))
    return tokens


def unmerged_words(vocab: Vocab, table: MergeTable | None = None, most: int = 48) -> list[str]:
    """Tokens that the merges never produce, so that only a lookup of the whole word gives them."""
    if not vocab.merges or (len(vocab.merges) in FULLY_MERGED and FULLY_MERGED[len(vocab.merges)] == checksum(vocab)):
        return []
    ranks = table.ranks if table else merge_ranks(vocab.merges)
    unmerged = (i for i in _maybe_unmerged(vocab, ranks) if len(merge(vocab.texts[i][:256], ranks.get, " ")) > 1)
    return list(islice(filter(is_text, map(vocab.meaning, unmerged)), most))


def checksum(vocab: Vocab) -> int:
    """Of the merges and the ordinary tokens."""
    merges = "\n".join(vocab.merges or ()).encode("utf-8", "surrogatepass")
    return zlib.crc32(merges, zlib.crc32(_ordinary_tokens(vocab)))


def _maybe_unmerged(vocab: Vocab, ranks: Mapping[str, int]) -> Iterator[int]:
    """The ordinary tokens that are worth merging to find out, the last first.

    Where such tokens are common, as in Llama 3, the search ends before it has to pay for a pass over all the merges.
    """
    ordinary = compress(reversed(range(len(vocab))), reversed(vocab.kinds.translate(_IS_NORMAL)))
    yield from islice(ordinary, _FIRST_MERGED)
    whole = surely_whole(ranks)
    yield from (i for i in ordinary if vocab.texts[i][:256] not in whole)


class _Classes(dict[int, str]):
    """Maps a character to the first one seen of its category and block."""

    def __init__(self) -> None:
        super().__init__({ord(character): character for character in " \t\r\n'/_\0"})
        self._first: dict[tuple[str, int], str] = {}

    def __missing__(self, code: int) -> str:
        block = code >> 7 if code < 0x3400 else code >> 14 << 14
        self[code] = self._first.setdefault((unicodedata.category(chr(code)), block), chr(code))
        return self[code]


def shape_probes(vocab: Vocab, patterns: Iterable[str] = ()) -> list[str]:
    """One token of each sequence of character classes, and the characters that the patterns name.

    Two ways of splitting give other ids only where one of them cuts through a token, so these find it.
    """
    classes, raw = _Classes(), _ordinary_tokens(vocab)
    # Bytes translate far faster than text, and leave a quarter of the tokens for the slow pass.
    in_ascii = bytes(ord(classes[code]) if code < 0x80 else code for code in range(256))
    by_ascii = dict(zip(raw.translate(in_ascii).split(b"\0")[::-1], raw.split(b"\0")[::-1], strict=True))
    joined = b"\0".join(by_ascii.values()).decode("utf-8", "surrogateescape")
    by_classes = dict(zip(joined.translate(classes).split("\0"), joined.split("\0"), strict=True))
    by_shape = dict(zip(_LONG_RUN.sub("", "\0".join(by_classes)).split("\0"), by_classes.values(), strict=True))
    tokens = spread(_typeable(by_shape.values()), _MOST_SHAPES)
    named = spread(sorted({character for text in patterns for character in _PATTERN_LITERAL.findall(text)}), 200)
    return _typeable([*tokens, *mixtures(tokens, 300), *(f"a{c}{c} {c}1{c}\n" for c in named)])


@memoized
def _ordinary_tokens(vocab: Vocab) -> bytes:
    """The bytes of every ordinary token, separated by NUL."""
    texts = list(compress(vocab.texts, vocab.kinds.translate(_IS_NORMAL)))
    raw = from_byte_level(to_byte_level(b"\0").join(texts)) if vocab.spelling is Spelling.BYTE_LEVEL else None
    return raw or "\0".join(meaning_of(text, vocab.spelling) for text in texts).encode("utf-8", "surrogatepass")


def _typeable(texts: Iterable[str]) -> list[str]:
    return list(filter(is_text, dict.fromkeys(texts)))
