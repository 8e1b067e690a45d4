"""A change to a model, described in the same way for every format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from tokcheck.model.setting import End, Role
from tokcheck.model.vocab import Kind, Vocab

# The docstring of `Edit` lists the value that each setting takes.
SettingName = Literal[
    Role, "add_bos", "add_eos", "stops", "tokens", "kinds", "matching", "scores", "merges", "byte_fallback",
    "algorithm", "pre", "normalizer", "splitter", "ignore_merges", "add_space_prefix", "prefix_scheme",
    "template", "encoding", "modelfile", "file", "document", "key", "tensor", "tensors", "tensor names",
]  # fmt: skip
ADD_FLAGS: dict[End, SettingName] = {"bos": "add_bos", "eos": "add_eos"}
ADDED_ENDS = {setting: end for end, setting in ADD_FLAGS.items()}


@dataclass(frozen=True, slots=True)
class Row:
    text: str  # in the spelling of the table that receives it
    kind: Kind
    score: float = 0.0


@dataclass(frozen=True)
class TableChange:
    rows: Mapping[int, Row]
    size: int | None = None  # None keeps the size, or grows it to hold the rows

    def applied_to(self, vocab: Vocab) -> Vocab:
        size = max(len(vocab), max(self.rows, default=-1) + 1) if self.size is None else self.size
        room = max(size - len(vocab), 0)
        texts = [*vocab.texts[:size], *(f"[PAD{token_id}]" for token_id in range(len(vocab), size))]
        kinds = bytearray(vocab.kinds[:size] + bytes([Kind.UNUSED]) * room)
        scores = None if vocab.scores is None else [*vocab.scores[:size], *[0.0] * (size - len(vocab.scores))]
        for token_id, row in self.rows.items():
            texts[token_id], kinds[token_id] = row.text, row.kind
            if scores is not None:
                scores[token_id] = row.score
        by_text = {vocab.texts[token_id]: flags for token_id, flags in vocab.matching.items()}
        places = [token_id for token_id in (*vocab.matching, *self.rows) if token_id < size]
        matching = {token_id: by_text[texts[token_id]] for token_id in places if texts[token_id] in by_text}
        return Vocab(texts, bytes(kinds), vocab.spelling, scores, vocab.merges, matching)


class _Unchecked:
    def __repr__(self) -> str:
        return "UNCHECKED"


UNCHECKED: Any = _Unchecked()


@dataclass(frozen=True)
class Edit:
    """Gives `setting` a new value.

    | setting | value |
    |---|---|
    | a role such as `eos` | a token id, or None |
    | `add_bos`, `add_eos`, `add_space_prefix`, `ignore_merges` | a bool; `key` may name the token to add |
    | `stops` | every id that must end generation |
    | `tokens` | a `TableChange` |
    | `kinds`, `matching` | a `Kind` or `Matching` by token id |
    | `scores`, `merges` | the whole column |
    | `algorithm`, `pre`, `prefix_scheme` | a name |
    | `normalizer`, `splitter` | what `Pipeline` holds under that name |
    | `template` | the text, or None; `key` is its name |
    | `encoding` | None, for plain UTF-8; `key` is the file's name in a folder |
    | `modelfile` | a whole `Modelfile` |
    | `file` | the `Artifact` of a folder's new tokenizer file, or of its second one; `key` is its name |
    | `document` | a folder's whole config, parsed, or the text of its template; `key` is the file's name |
    | `key` | a raw value, or None to delete it; `key` is a GGUF key, or `FILE:dotted.path` in a folder |
    | `tensor` | a `TensorChange`; `key` is the tensor's stored name |
    | `tensors` | a `TensorChange` by stored name |
    | `tensor names` | the new name of a folder's tensor, by its present one |
    """

    setting: SettingName
    value: Any
    key: str = ""
    safe: bool = True
    old: Any = UNCHECKED  # the value that the setting must have for the edit to apply
