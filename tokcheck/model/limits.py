"""Sizes past which an input is refused at once."""

from collections.abc import Collection

from tokcheck.model.errors import ReadError

MIB = 1 << 20

MAX_TOKENS = 4_194_304
# An id without a token takes no room in a file, but takes memory here. Real models pad with a few thousand.
MAX_EMPTY_TOKENS = 262_144
MAX_MERGES = 16_777_216
MAX_DOCUMENT_BYTES = 512 * MIB
# For formats that hold little besides tokens. It allows 32 bytes for each of `MAX_TOKENS`.
MAX_TABLE_BYTES = 128 * MIB
MAX_TEXT_BYTES = MIB
MAX_JSON_DEPTH = 200
# What a library may spend on loading a tokenizer or encoding a batch. Bigger inputs get more on top.
MAX_ENCODE_SECONDS = 1.5
MAX_ENCODE_BYTES = 512 * MIB
MAX_RENDER_SECONDS = 2.0
MAX_RENDER_BYTES = 16 * MIB
# Of a training set. A longer row is counted as not checked.
MAX_ROW_CHARACTERS = 4 * MIB


def refuse_gaps(size: int, present: int, path: str) -> None:
    """Refuses a table of `size` ids if it is too big, or if too few of them (`present`) have a token."""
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


# For a program that `--command` runs. Its first answer includes the time that it takes to start.
MAX_FIRST_ANSWER_SECONDS, MAX_ANSWER_SECONDS = 30.0, 10.0
MAX_ANSWER_BYTES = 64 * MIB
