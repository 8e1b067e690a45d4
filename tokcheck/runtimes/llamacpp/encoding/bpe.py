"""BPE: text is split into words, and each word's characters merge in the order of the merge list."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tokcheck.knowledge.llamacpp_pre import PreTokenizer, Step
from tokcheck.model.errors import EncodeError
from tokcheck.model.spelling import BYTE_NAMES, Spelling, to_byte_level
from tokcheck.runtimes.llamacpp.encoding.splitter import split
from tokcheck.runtimes.llamacpp.vocab import characters
from tokcheck.runtimes.llamacpp.vocab.characters import METASPACE, from_code_points, stored_text, to_code_points
from tokcheck.runtimes.llamacpp.vocab.loader import LlamaVocab
from tokcheck.runtimes.merging import MergeTable, WordCache, WordSettings, merge

_WHITESPACE_RUN = re.compile(f"[{characters.WHITESPACE}]+")
_METASPACE_WORD = re.compile(f"{METASPACE}[^{METASPACE}]*")
_BYTES_AS_TEXT = tuple(stored_text(bytes([byte])) for byte in range(256))


class Bpe:
    def __init__(self, vocab: LlamaVocab, pre: PreTokenizer, table: MergeTable) -> None:
        self._vocab, self._pre, self._table = vocab, pre, table
        settings = WordSettings(pre.spelling, pre.ignore_merges, Step.FOLD in pre.steps)
        self._cache = table.word_caches.setdefault(settings, WordCache(self._encode_word))

    def prepare(self, raw: bytes, is_first: bool) -> bytes:
        """Writes spaces as this vocabulary does. `is_first` says that the fragment starts the text."""
        metaspace = METASPACE.encode()
        if self._pre.spelling is Spelling.METASPACE:
            raw = raw.replace(b" ", metaspace)
        if is_first and self._vocab.options.prepend_first and not raw.startswith(metaspace):
            return metaspace + raw
        return raw

    def encode(self, raw: bytes) -> list[int]:
        words = split(self._normalize(to_code_points(raw)), self._pre.patterns)
        if self._pre.spelling is not Spelling.METASPACE:
            return self._cache.encode(words)
        return [token_id for line in words for token_id in self._encode_line(line)]

    def encode_between_spaces(self, raw: bytes) -> list[int]:
        """The `whitespace` model drops whitespace, and encodes what lies between."""
        text = to_code_points(raw)
        segments = _WHITESPACE_RUN.split(characters.lowercase(text) if self._vocab.options.lowercase else text)
        return [token_id for segment in segments for token_id in self.encode(from_code_points(segment))]

    def _normalize(self, text: str) -> str:
        if not self._pre.steps:
            return text
        if Step.DROP_GUARDS in self._pre.steps:
            return text.replace("[\u200c", "[").replace("<\u200c", "<")
        if Step.FOLD in self._pre.steps:
            return characters.lowercase(_WHITESPACE_RUN.sub(" ", text).replace("\u0130", "i\u0307"))
        return text

    def _encode_line(self, line: str) -> list[int]:
        """A vocabulary that writes spaces as metaspaces is split into lines, and not into words."""
        steps, is_newlines = self._pre.steps, line[0] == "\n"
        if is_newlines and Step.WHOLE_NEWLINES in steps and line in self._vocab.index:
            return [self._vocab.index[line]]
        if not is_newlines and Step.METASPACE_WORDS in steps:
            return self._cache.encode(_METASPACE_WORD.findall(METASPACE + line.removeprefix(METASPACE)))
        return self._cache.encode([line])

    def _encode_word(self, word: str) -> list[int]:
        index, raw = self._vocab.index, from_code_points(word)
        symbols: Sequence[str]
        if self._pre.spelling is Spelling.BYTE_LEVEL:
            symbols = spelled = to_byte_level(raw)
        else:
            spelled = stored_text(raw)
            symbols = word if spelled == word else [stored_text(from_code_points(char)) for char in word]
        if self._pre.ignore_merges and spelled in index:
            return [index[spelled]]
        if " " in spelled and len(symbols) > 1:
            raise EncodeError("llama.cpp aborts on this text: its pre-tokenizer leaves a space inside a word")
        merged = merge(symbols, self._table.ranks.get, " ")
        try:
            return [index[symbol] for symbol in merged]
        except KeyError:
            return [token_id for symbol in merged for token_id in self._symbol_ids(symbol)]

    def _symbol_ids(self, symbol: str) -> list[int]:
        """A symbol that is no token falls apart into bytes, and a byte that is no token is dropped."""
        index = self._vocab.index
        if symbol in index:
            return [index[symbol]]
        if Step.FOLD in self._pre.steps:
            return [self._vocab.unknown_id()]
        names = _BYTES_AS_TEXT if self._pre.spelling is Spelling.BYTE_LEVEL else BYTE_NAMES
        return [index[names[byte]] for byte in characters.stored_bytes(symbol) if names[byte] in index]
