"""One model's ids: its tokens, and the padding that fills the rest of its embedding."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tokcheck.model.artifact import Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import TOKENS_KEY
from tokcheck.model.limits import MAX_TOKENS
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes.runtime import Model


@dataclass(frozen=True)
class Table:
    model: Model
    vocab: Vocab
    padding: frozenset[int]  # the ids in `vocab` that hold no token
    rows: int | None  # of the embedding, if the files say

    @property
    def width(self) -> int:
        """How many ids the network has. Without a network, it is taken to have one for each token."""
        return self.rows or len(self.vocab)

    @property
    def token_count(self) -> int:
        return len(self.vocab) - len(self.padding)

    def is_padding(self, token_id: int) -> bool:
        return token_id in self.padding or len(self.vocab) <= token_id < self.width


def table_of(model: Model) -> Table:
    if not model.shows("ids"):
        raise UnsupportedError(f"{model.path}: cannot map its tokens: {model.hidden['ids'].reason}")
    if not model.shows("tokens") or not len(model.vocab):
        raise UnsupportedError(f"{model.path}: cannot map its tokens: it does not list any")
    vocab = _with_side_tokens(_as_stored(model), model)
    suspects = (i for i, text in enumerate(vocab.texts) if text[-1:] in "]")
    padding = frozenset(i for i in suspects if vocab.is_placeholder(i))
    rows = model.embedding_rows.value if model.embedding_rows else None
    if rows is None and model.traits.fills_every_row:
        rows = len(vocab)
    return Table(model, vocab, padding, rows)


def _as_stored(model: Model) -> Vocab:
    """llama.cpp renames an empty token and cuts one at a NUL, which does not change what its row stands for."""
    if model.artifact.format is Format.GGUF and (stored := model.artifact.content.metadata.get(TOKENS_KEY)):
        texts = stored.value
        if isinstance(texts, list) and len(texts) == len(model.vocab) and isinstance(texts[0], str):
            return replace(model.vocab, texts=texts)
    return model.vocab


def _with_side_tokens(vocab: Vocab, model: Model) -> Vocab:
    """Adds the tokens that only a folder's configs list."""
    new = {
        i: text
        for i, text in model.side_tokens.items()
        if 0 <= i < MAX_TOKENS and (not vocab.has(i) or vocab.is_placeholder(i))
    }
    if not new:
        return vocab
    missing = max(max(new) + 1 - len(vocab), 0)
    texts, kinds = [*vocab.texts, *[""] * missing], bytearray(vocab.kinds + bytes([Kind.UNUSED]) * missing)
    for i, text in new.items():
        texts[i], kinds[i] = text, Kind.CONTROL
    return Vocab(texts, bytes(kinds), vocab.spelling)
