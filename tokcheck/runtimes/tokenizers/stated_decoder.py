"""Runs the decoder that a byte-level tokenizer.json states, under `tokenizers` 1.x.

Version 1.x decodes byte-level BPE by itself, whatever the file says. Version 0.2x, and so transformers, obeys the file.
A wrong decoder would therefore go unseen here and garble the replies there.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence

from tokcheck.model.spelling import Spelling, from_byte_level
from tokcheck.model.vocab import SPECIAL_KINDS
from tokcheck.readers.tokenizer_json import is_version_2, steps
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Decoder, Model


def versions_decode_differently(model: Model) -> bool:
    """Version 0.2x also takes an added token such as `café` for byte-level spelling, and 1.x does not."""
    document = model.artifact.content
    if model.vocab.spelling is not Spelling.BYTE_LEVEL or is_version_2(document):
        return False
    is_usual = [step.get("type") for step in steps(document.get("decoder"))] == ["ByteLevel"]
    added = map(model.text_of, model.whole_ids)
    return not is_usual or any(not text.isascii() and from_byte_level(text) for text in added)


class StatedDecoder:
    """Gives the library the same decoder over a plain list of the tokens that are needed."""

    def __init__(self, model: Model, load: Callable[[bytes], Decoder]) -> None:
        self._model, self._load = model, load

    def decode_many(self, sequences: Sequence[Sequence[int]], skip_special: bool, streamed: bool) -> list[str | Failed]:
        vocab, skipped = self._model.vocab, SPECIAL_KINDS if skip_special else ()
        words = {"": 0}
        renumbered = [
            [
                words.setdefault(vocab.texts[i], len(words))
                for i in ids
                if vocab.has(i) and vocab.kinds[i] not in skipped
            ]
            for ids in sequences
        ]
        document = {
            "version": "1.0",
            "added_tokens": [],
            "decoder": self._model.artifact.content.get("decoder"),
            "model": {"type": "WordLevel", "vocab": words, "unk_token": ""},
        }
        return self._load(json.dumps(document).encode()).decode_many(renumbered, False, streamed)
