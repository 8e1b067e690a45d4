"""The algorithms that take the longest token again and again: WordPiece and RWKV."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping

from tokcheck.model.errors import EncodeError
from tokcheck.runtimes.llamacpp.vocab import characters
from tokcheck.runtimes.llamacpp.vocab.loader import LlamaVocab
from tokcheck.runtimes.llamacpp.vocab.token_table import rwkv_bytes
from tokcheck.runtimes.merging import WordCache

# Each of these is a word by itself in WordPiece. The gap at U+2B820 comes from `tokenizers`, which llama.cpp follows.
_IDEOGRAPHS = (
    range(0x3400, 0x4DC0),
    range(0x4E00, 0xA000),
    range(0xF900, 0xFB00),
    range(0x20000, 0x2A6E0),
    range(0x2A700, 0x2B820),
    range(0x2B920, 0x2CEB0),
    range(0x2F800, 0x2FA20),
)


class PrefixTable:
    """Finds the tokens that start at a place in a text. A sorted list is much quicker to build than a trie."""

    def __init__(self, ids: Mapping[bytes, int]) -> None:
        self._ids = ids
        self._sorted = sorted(ids)

    def matches(self, raw: bytes, start: int) -> Iterator[tuple[int, int]]:
        """The end and id of each token that starts at `start`, shortest first."""
        find = self._ids.get
        for end in range(start + 1, len(raw) + 1):
            piece = raw[start:end]
            if (token_id := find(piece)) is not None:
                yield end, token_id
            elif not self._begins_a_token(piece):
                return

    def longest(self, raw: bytes, start: int) -> tuple[int, int] | None:
        return max(self.matches(raw, start), default=None)

    def reach(self, raw: bytes, start: int) -> int:
        """How far from `start` the text is the beginning of some token."""
        end = start
        while end < len(raw) and self._begins_a_token(raw[start : end + 1]):
            end += 1
        return end

    def _begins_a_token(self, piece: bytes) -> bool:
        place = bisect_left(self._sorted, piece)
        return place < len(self._sorted) and self._sorted[place].startswith(piece)


class WordPiece:
    """Normalizes text as BERT does, and then encodes each word."""

    def __init__(self, vocab: LlamaVocab) -> None:
        self._vocab = vocab
        self._tokens = PrefixTable({characters.stored_bytes(text): i for text, i in vocab.index.items()})
        self._normalized: dict[int, str] = {}
        self._cache = WordCache(self._encode_word)

    def encode(self, raw: bytes) -> list[int]:
        text = characters.to_code_points(raw)
        for point in set(map(ord, text)).difference(self._normalized):
            self._normalized[point] = self._normalize(chr(point))
        return self._cache.encode(filter(None, text.translate(self._normalized).split(" ")))

    def _normalize(self, char: str) -> str:
        """What a character becomes, with spaces where it ends a word."""
        options = self._vocab.options
        if options.strip_accents:
            char = characters.base_character(char)
        point = ord(char)
        letter = characters.classes()[point]
        if char in characters.WHITESPACE:
            return " "
        if letter == "C" or char == "\ufffd" or (letter == "M" and options.strip_accents):
            return ""
        stands_alone = letter == "P" or (letter == "S" and char.isascii()) or any(point in r for r in _IDEOGRAPHS)
        char = characters.lowercase(char) if options.lowercase else char
        return f" {char} " if stands_alone else char

    def _encode_word(self, word: str) -> list[int]:
        raw = characters.from_code_points(characters.METASPACE + word)
        ids, start = [], 0
        while start < len(raw):
            match = self._tokens.longest(raw, start)
            if match is None:
                return [self._vocab.unknown_id()]
            start, token_id = match
            ids.append(token_id)
        return ids


class Rwkv:
    """Works on raw bytes, with no splitting into words."""

    def __init__(self, vocab: LlamaVocab) -> None:
        self._vocab = vocab
        self._tokens = PrefixTable({rwkv_bytes(text): token_id for token_id, text in enumerate(vocab.texts)})

    def encode(self, raw: bytes) -> list[int]:
        ids, start = [], 0
        while start < len(raw):
            start, token_id = self._tokens.longest(raw, start) or (start + 1, self._unmatched(raw, start))
            ids.append(token_id)
        return ids

    def _unmatched(self, raw: bytes, start: int) -> int:
        if self._tokens.reach(raw, start) > start:
            raise EncodeError(f"llama.cpp loops for ever on this text: the byte 0x{raw[start]:02X} has no token")
        return self._vocab.unknown_id()
