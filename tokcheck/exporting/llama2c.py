"""Writes llama2.c's tokenizer.bin."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from tokcheck.exporting.description import Description
from tokcheck.exporting.draft import Draft
from tokcheck.exporting.pieces import metaspace_pieces
from tokcheck.knowledge.llama2c import BOS, EOS


def drafts(tokenizer: Description) -> Iterator[Draft]:
    pieces = metaspace_pieces(tokenizer)
    texts = [piece.text.replace("▁", " ") if piece.is_text else f"[PAD{i}]" for i, piece in enumerate(pieces)]
    # run.c prints BOS and EOS, so its own exporter puts each on a line of its own.
    tokens = [(f"\n{text}\n" if i in (BOS, EOS) else text).encode() for i, text in enumerate(texts)]
    entries = (struct.pack("<fI", it.score, len(token)) + token for it, token in zip(pieces, tokens, strict=True))
    yield Draft({"": struct.pack("<I", max(map(len, tokens))) + b"".join(entries)})
