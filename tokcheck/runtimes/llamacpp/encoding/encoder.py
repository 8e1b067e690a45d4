"""`llama_tokenize` and `llama_detokenize` for a loaded vocabulary."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import cached_property

from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.runtimes.llamacpp.encoding import decoder
from tokcheck.runtimes.llamacpp.encoding.bpe import Bpe
from tokcheck.runtimes.llamacpp.encoding.dna import Dna, has_dna_tokens
from tokcheck.runtimes.llamacpp.encoding.longest_match import Rwkv, WordPiece
from tokcheck.runtimes.llamacpp.encoding.partition import Partitioner
from tokcheck.runtimes.llamacpp.encoding.plamo import Plamo
from tokcheck.runtimes.llamacpp.encoding.spm import Spm
from tokcheck.runtimes.llamacpp.encoding.unigram import Unigram
from tokcheck.runtimes.llamacpp.vocab.characters import stored_bytes
from tokcheck.runtimes.llamacpp.vocab.loader import LlamaVocab
from tokcheck.runtimes.merging import MergeTable

_ALGORITHMS: dict[str, type[Spm | WordPiece | Unigram | Rwkv | Plamo]] = {
    "spm": Spm,
    "wpm": WordPiece,
    "ugm": Unigram,
    "rwkv": Rwkv,
    "plamo": Plamo,
}


class ExactEncoder:
    """Gives the ids that llama.cpp gives. Invalid UTF-8 is written with surrogate escapes."""

    def __init__(self, vocab: LlamaVocab, merges: MergeTable | None = None) -> None:
        _check(vocab)
        self.vocab = vocab
        self._merges = merges or MergeTable(vocab.merges or (), vocab.index)
        self._partitioners: dict[bool, Partitioner] = {}

    def encode(self, text: str, *, add_special: bool = False, parse_special: bool = True) -> list[int]:
        if parse_special not in self._partitioners:
            self._partitioners[parse_special] = Partitioner(self.vocab, parse_special)
        ids: list[int] = []
        for position, fragment in enumerate(self._partitioners[parse_special].fragments(_to_bytes(text))):
            if isinstance(fragment, int):
                ids.append(fragment)
            else:
                ids += self._encode_fragment(self._bpe.prepare(fragment, position == 0) if self._bpe else fragment)
        return self._wrapped(ids) if add_special else ids

    def decode(self, ids: Iterable[int], *, special: bool = True) -> bytes:
        return decoder.decode(self.vocab, ids, special)

    def with_pre(self, name: str) -> ExactEncoder:
        """The encoder of the same file under another `pre` name."""
        other = ExactEncoder(self.vocab.with_pre(name), self._merges)
        if _partitioning(other.vocab) == _partitioning(self.vocab):
            other._partitioners = self._partitioners
        return other

    def _wrapped(self, ids: list[int]) -> list[int]:
        """With the tokens that llama.cpp puts before and after a prompt."""
        vocab = self.vocab
        opening = vocab.ids["bos"] if vocab.add_bos else None
        closing = vocab.ids["sep"] if vocab.add_sep else vocab.ids["eos"] if vocab.add_eos else None
        return [token_id for token_id in (opening, *ids, closing) if token_id is not None]

    @cached_property
    def _bpe(self) -> Bpe | None:
        pre = self.vocab.pre_tokenizer
        return None if pre is None else Bpe(self.vocab, pre, self._merges)

    @cached_property
    def _encode_fragment(self) -> Callable[[bytes], list[int]]:
        if self._bpe is None:
            return _ALGORITHMS[self.vocab.algorithm](self.vocab).encode
        if has_dna_tokens(self.vocab):
            return Dna(self.vocab, self._bpe.encode).encode
        return self._bpe.encode_between_spaces if self.vocab.model == "whitespace" else self._bpe.encode


def _check(vocab: LlamaVocab) -> None:
    if vocab.refusals:
        raise EncodeError(f"llama.cpp refuses this vocabulary: {vocab.refusals[0].message}")
    if vocab.algorithm == "none":
        raise EncodeError("the file says that it has no tokenizer, so llama.cpp cannot encode text")
    if vocab.algorithm != "bpe" and vocab.algorithm not in _ALGORITHMS:
        raise UnsupportedError(f"llama.cpp's {vocab.model!r} tokenizer is not modelled")
    if vocab.algorithm == "spm" and any(map(math.isnan, vocab.scores or ())):
        raise UnsupportedError("some scores are NaN, which leaves llama.cpp's order of merging undefined")


def _partitioning(vocab: LlamaVocab) -> tuple[object, ...]:
    """All that decides where special tokens are cut out of a text."""
    return vocab.kinds, vocab.lstrip, vocab.rstrip


def _to_bytes(text: str) -> bytes:
    try:
        return stored_bytes(text)
    except UnicodeEncodeError as error:
        raise EncodeError(f"the text holds the lone surrogate U+{ord(text[error.start]):04X}") from None
