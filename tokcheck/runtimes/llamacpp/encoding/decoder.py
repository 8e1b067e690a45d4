"""`llama_detokenize` and `llama_token_to_piece`: ids back to bytes."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tokcheck.knowledge.llamacpp_pre import Step
from tokcheck.model.errors import EncodeError
from tokcheck.model.spelling import Spelling, from_byte_level
from tokcheck.model.vocab import SPECIAL_KINDS, WHOLE_KINDS, Kind
from tokcheck.runtimes.llamacpp.encoding.dna import visible_text
from tokcheck.runtimes.llamacpp.vocab.characters import METASPACE, from_code_points, stored_bytes, to_code_points
from tokcheck.runtimes.llamacpp.vocab.loader import LlamaVocab
from tokcheck.runtimes.llamacpp.vocab.token_table import byte_value, plamo_byte_value, rwkv_bytes

_SPACE_BEFORE_PUNCTUATION = re.compile(rb" (?=[?!.,])")
_SPACE_BEFORE_CONTRACTION = re.compile(rb" (?='(?:s|m|re|ve))")


def decode(vocab: LlamaVocab, ids: Iterable[int], special: bool, streamed: bool = False) -> bytes:
    """A server streams the bare pieces: it keeps the first space, and cleans up no others."""
    pieces: list[bytes] = []
    for position, token_id in enumerate(ids):
        if not 0 <= token_id < len(vocab.texts):
            raise EncodeError(f"there is no token {token_id} in a vocabulary of {len(vocab.texts):,}")
        if special or vocab.kinds[token_id] not in SPECIAL_KINDS:
            piece = _piece(vocab, token_id)
            prefixed = (vocab.options.add_space_prefix and not position) or (vocab.options.prepend_first and not pieces)
            pieces.append(piece.removeprefix(b" ") if prefixed and not streamed else piece)
    raw = b"".join(pieces)
    return _clean_spaces(raw) if vocab.clean_spaces and not streamed else raw


def _piece(vocab: LlamaVocab, token_id: int) -> bytes:
    text, kind = visible_text(vocab, token_id), vocab.kinds[token_id]
    if vocab.algorithm == "rwkv":
        return rwkv_bytes(text)
    if vocab.algorithm == "plamo":
        value = plamo_byte_value(text) if kind == Kind.BYTE else None
        return stored_bytes(text) if value is None else bytes([value])
    if kind in WHOLE_KINDS:
        return stored_bytes(text)
    if kind == Kind.BYTE:
        return bytes([byte_value(text)])
    return _ordinary_piece(vocab, text) if kind == Kind.NORMAL else b""


def _ordinary_piece(vocab: LlamaVocab, text: str) -> bytes:
    if vocab.spelling is Spelling.METASPACE:
        return stored_bytes(text.replace(METASPACE, " "))
    if vocab.pre_tokenizer is not None and Step.FOLD in vocab.pre_tokenizer.steps:
        return stored_bytes(text)
    return from_byte_level(text) or _with_unknown_bytes(stored_bytes(text))


def _with_unknown_bytes(raw: bytes) -> bytes:
    """A character outside the byte alphabet is printed as a complaint that quotes the whole token."""
    return b"".join(
        from_byte_level(char) or b"[UNK_BYTE_0x%s%s]" % (from_code_points(char).hex().encode(), raw)
        for char in to_code_points(raw)
    )


def _clean_spaces(raw: bytes) -> bytes:
    return _SPACE_BEFORE_CONTRACTION.sub(b"", _SPACE_BEFORE_PUNCTUATION.sub(b"", raw).replace(b" ' ", b"'"))
