"""Sizes past which an input is refused at once."""

from collections.abc import Collection

from tokcheck.model.errors import ReadError

MIB = 1 << 20

MAX_TOKENS = 4_194_304
# An id without a token costs a file nothing and us as much as a token. Real models pad with a few thousand.
MAX_EMPTY_TOKENS = 262_144
MAX_MERGES = 16_777_216
MAX_DOCUMENT_BYTES = 512 * MIB
# Formats that hold little but tokens: 32 bytes for each at the most tokens.
MAX_TABLE_BYTES = 128 * MIB
MAX_TEXT_BYTES = MIB
MAX_JSON_DEPTH = 200
# For a library to load a tokenizer or encode a batch. Both grow with the size of what it is given.
MAX_ENCODE_SECONDS = 1.5
MAX_ENCODE_BYTES = 512 * MIB
MAX_RENDER_SECONDS = 2.0
MAX_RENDER_BYTES = 16 * MIB


def refuse_gaps(size: int, present: int, path: str) -> None:
    """For a table of `size` ids, of which the file spells out only `present`."""
    refuse_above(MAX_TOKENS, size, "tokens", path)
    refuse_above(MAX_EMPTY_TOKENS, size - present, "ids without a token", path)


def refuse_long_tokens(texts: Collection[str], path: str) -> None:
    # A character takes at most four bytes, so an ordinary table is never encoded to be measured.
    if max(map(len, texts), default=0) * 4 > MAX_TEXT_BYTES:
        longest = max(len(text.encode("utf-8", "replace")) for text in texts)
        refuse_above(MAX_TEXT_BYTES, longest, "bytes in one token", path)


def refuse_above(limit: int, found: int, what: str, path: str) -> None:
    if found > limit:
        raise ReadError(path, f"{found:,} {what} is past the limit of {limit:,}")
