"""WordPiece: BERT's normalization, then the longest token again and again."""

from __future__ import annotations

from tokcheck.runtimes.llamacpp import characters
from tokcheck.runtimes.llamacpp.loader import LlamaVocab
from tokcheck.runtimes.llamacpp.merging import WordCache
from tokcheck.runtimes.llamacpp.prefixes import PrefixTable

# The gap at U+2B820 comes from `tokenizers`, which llama.cpp follows.
_IDEOGRAPHS = (
    range(0x3400, 0x4DC0),
    range(0x4E00, 0xA000),
    range(0xF900, 0xFB00),
    range(0x20000, 0x2A6E0),
    range(0x2A700, 0x2B820),
    range(0x2B920, 0x2CEB0),
    range(0x2F800, 0x2FA20),
)


class WordPiece:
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
