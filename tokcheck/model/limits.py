"""Sizes past which an input is refused at once."""

from tokcheck.model.errors import ReadError

MIB = 1 << 20

MAX_TOKENS = 4_194_304
MAX_MERGES = 16_777_216
MAX_DOCUMENT_BYTES = 512 * MIB
MAX_TEXT_BYTES = MIB
MAX_JSON_DEPTH = 200
MAX_RENDER_SECONDS = 2.0
MAX_RENDER_BYTES = 16 * MIB


def refuse_above(limit: int, found: int, what: str, path: str) -> None:
    if found > limit:
        raise ReadError(path, f"{found:,} {what} is past the limit of {limit:,}")
