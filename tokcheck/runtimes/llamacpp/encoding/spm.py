"""SentencePiece BPE: characters merge into whichever token has the highest score."""

from __future__ import annotations

from collections.abc import Sequence
from operator import neg

from tokcheck.model.errors import EncodeError
from tokcheck.model.spelling import BYTE_NAMES
from tokcheck.runtimes.llamacpp.vocab.characters import METASPACE, SEQUENCE_LENGTHS, stored_bytes, stored_text
from tokcheck.runtimes.llamacpp.vocab.loader import LlamaVocab
from tokcheck.runtimes.merging import merge


class Spm:
    def __init__(self, vocab: LlamaVocab) -> None:
        self._index = vocab.index
        self._prefix = b" " if vocab.add_space_prefix else b""
        self._ranks = dict(zip(vocab.texts, map(neg, vocab.scores or [0.0] * len(vocab.texts)), strict=True))

    def encode(self, raw: bytes) -> list[int]:
        raw = (self._prefix + raw).replace(b" ", METASPACE.encode())
        try:
            text = raw.decode()
        except UnicodeDecodeError:
            return self._encode_invalid(raw)
        return self._ids(merge(text, self._ranks.get, ""))

    def _encode_invalid(self, raw: bytes) -> list[int]:
        """In invalid UTF-8, llama.cpp still takes the length of each character from its first byte.

        The symbols are held as Latin-1 here, so that each letter stands for one byte.
        """
        symbols, start = [], 0
        while start < len(raw):
            end = start + SEQUENCE_LENGTHS[raw[start] >> 4]
            symbols.append(raw[start:end].decode("latin-1"))
            start = end
        merged = merge(symbols, lambda symbol: self._ranks.get(stored_text(symbol.encode("latin-1"))), "")
        return self._ids([stored_text(symbol.encode("latin-1")) for symbol in merged])

    def _ids(self, symbols: Sequence[str]) -> list[int]:
        ids = []
        for symbol in symbols:
            if symbol in self._index:
                ids.append(self._index[symbol])
            else:
                ids += map(self._byte_id, stored_bytes(symbol))
        return ids

    def _byte_id(self, byte: int) -> int:
        token_id = self._index.get(BYTE_NAMES[byte], self._index.get(stored_text(bytes([byte]))))
        if token_id is None:
            raise EncodeError(f"llama.cpp aborts on this text: it needs the missing byte token {BYTE_NAMES[byte]}")
        return token_id
