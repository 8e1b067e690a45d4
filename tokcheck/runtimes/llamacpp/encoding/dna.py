"""The `hybriddna` model: one token for every six bases between `<dna>` and `</dna>`, and BPE elsewhere."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from tokcheck.runtimes.llamacpp.vocab.characters import WHITESPACE, to_code_points
from tokcheck.runtimes.llamacpp.vocab.loader import LlamaVocab

_OPEN, _CLOSE, _OTHER = "<dna>", "</dna>", "<oov>"
# Keeps a k-mer apart from the ordinary token with the same letters.
_MARKER = "\ue000"
_K = 6
# Text up to a stray closing tag is DNA, and so is text after a tag that is never closed.
_SECTION = re.compile(rb"(?P<text>.*?)(?:<dna>(?P<tagged>.*?)(?P<end></dna>|\Z)|(?P<stray></dna>)|\Z)", re.DOTALL)
_SPACED_BASES = re.compile(rb"(?<![A-Za-z])[ACGT]{1,5}(?:[ \t]+[ACGT]{1,5}){5,}(?![A-Za-z])")
_IUPAC_RUN = re.compile(rb"[ACGTRYSWKMBDHVN]{6,}", re.IGNORECASE)
_BASES = re.compile("[ACGTacgt]+")


def has_dna_tokens(vocab: LlamaVocab) -> bool:
    return vocab.model == "hybriddna" and all(tag in vocab.index for tag in (_OPEN, _CLOSE, _OTHER))


def visible_text(vocab: LlamaVocab, token_id: int) -> str:
    """A token's text. For a k-mer, that is without its marker and padding."""
    text = vocab.texts[token_id]
    if vocab.model != "hybriddna" or token_id <= vocab.index.get(_OTHER, token_id) or not text[1:].endswith(_MARKER):
        return text
    return text[:-1].rstrip("N") or text[:-1]


class Dna:
    def __init__(self, vocab: LlamaVocab, encode_text: Callable[[bytes], list[int]]) -> None:
        self._index, self._encode_text = vocab.index, encode_text
        self._auto_tags = vocab.options.dna_auto_tags
        self._padding = "N" if "A".ljust(_K, "N") + _MARKER in vocab.index else "A"

    def encode(self, raw: bytes) -> list[int]:
        ids: list[int] = []
        for section in _SECTION.finditer(raw):
            ids += self._kmers(section["text"]) if section["stray"] else self._untagged(section["text"])
            if section["tagged"] is not None:
                ids += [self._index[_OPEN], *self._kmers(section["tagged"])]
            if section["stray"] or section["end"]:
                ids.append(self._index[_CLOSE])
        return ids

    def _untagged(self, raw: bytes) -> Iterator[int]:
        start = 0
        if self._auto_tags:
            raw = _SPACED_BASES.sub(_join_bases, raw)
            for run in filter(_looks_like_dna, _IUPAC_RUN.finditer(raw)):
                yield from self._encode_text(raw[start : run.start()])
                yield from (self._index[_OPEN], *self._kmers(run[0]), self._index[_CLOSE])
                start = run.end()
        yield from self._encode_text(raw[start:])

    def _kmers(self, raw: bytes) -> Iterator[int]:
        bases, other = to_code_points(raw).strip(WHITESPACE), self._index[_OTHER]
        for start in range(0, len(bases), _K):
            kmer = bases[start : start + _K]
            name = kmer.upper().ljust(_K, self._padding) + _MARKER
            yield self._index.get(name, other) if _BASES.fullmatch(kmer) else other


def _join_bases(spaced: re.Match[bytes]) -> bytes:
    bases = spaced[0].translate(None, b" \t")
    return bases if len(bases) >= 2 * _K else spaced[0]


def _looks_like_dna(run: re.Match[bytes]) -> bool:
    length, ambiguous = len(run[0]), len(run[0].translate(None, b"ACGTacgt"))
    return not ambiguous or (length >= 2 * _K and 5 * ambiguous <= length)
