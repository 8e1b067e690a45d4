"""Writes a tiktoken file, in which a token's rank is its id."""

from __future__ import annotations

import base64
from collections.abc import Iterator

from tokcheck.exporting.description import Description
from tokcheck.exporting.draft import Draft
from tokcheck.model.vocab import Kind


def drafts(tokenizer: Description) -> Iterator[Draft]:
    vocab = tokenizer.vocab
    # Ordinary tokens come last, so that they win over a byte token for the same byte.
    ranks = {vocab.surface(i): i for i in (*vocab.ids_of(Kind.BYTE), *vocab.ids_of(Kind.NORMAL))}
    lines = (b"%s %d\n" % (base64.b64encode(token), i) for token, i in sorted(ranks.items(), key=lambda it: it[1]))
    content = b"".join(lines)
    for pattern in _single_patterns(tokenizer.patterns):
        yield Draft({"": content}, pattern=pattern)


def _single_patterns(patterns: tuple[str, ...]) -> Iterator[str]:
    """tiktoken takes one pattern, and drops what that does not match, where the other formats keep it as a piece."""
    main = max(patterns, key=len, default=r"[\s\S]+")
    yield main
    yield rf"{main}|(?:(?!{main})[\s\S])+"
