"""RWKV: the longest token, again and again, on raw bytes."""

from __future__ import annotations

from tokcheck.model.errors import EncodeError
from tokcheck.runtimes.llamacpp.byte_tokens import rwkv_bytes
from tokcheck.runtimes.llamacpp.loader import LlamaVocab
from tokcheck.runtimes.llamacpp.prefixes import PrefixTable


class Rwkv:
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
