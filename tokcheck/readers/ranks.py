"""Tables of byte strings in the order in which they merge: tiktoken files and Mistral's tekken.json."""

from __future__ import annotations

import binascii
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tokcheck.model import limits
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError
from tokcheck.model.spelling import Spelling, to_byte_level
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.readers.text import read_text

_LINE = re.compile(r"([A-Za-z0-9+/]*={0,2})[ \t]+([0-9]{1,18})")
# Special tokens that tekken.json counts but does not list. Each costs tiktoken kilobytes; Mistral reserves 1,000.
_MOST_UNLISTED = 1 << 15
# Files from before 2025 leave their special tokens to the library.
_TEKKEN_SPECIALS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)


def is_tiktoken(start: str) -> bool:
    return re.match(r"[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2}[ \t]+[0-9]+\s", start) is not None


def is_tekken(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("vocab"), list) and "config" in document


def read_tiktoken(blob: Blob) -> Artifact:
    parsed = read_text(blob, limits.MAX_TABLE_BYTES)
    limits.refuse_above(limits.MAX_TOKENS, parsed.value.count("\n"), "tokens", blob.name)
    by_rank: dict[int, str] = {}
    lines = parsed.value.split("\n")
    for number, line in enumerate(lines, 1):
        if not (line := line.strip()):
            continue
        match = _LINE.fullmatch(line)
        is_last = number == len(lines)
        if match is None or len(match[1]) % 4 or int(match[2]) in by_rank:
            state = "truncated" if is_last else "damaged"
            raise ReadError(blob.name, f"{state} tiktoken file: line {number:,} is not a token with a new rank")
        by_rank[int(match[2])] = _token(match[1], blob.name)
    size = max(by_rank, default=-1) + 1
    limits.refuse_gaps(size, len(by_rank), blob.name)
    vocab = _ranked((), [by_rank.get(rank, "") for rank in range(size)])
    return Artifact(blob.name, Format.TIKTOKEN, None, vocab, blob, {"": parsed.quirk} if parsed.quirk else {})


def from_tekken(blob: Blob, document: Mapping[str, Any], quirk: str | None) -> Artifact:
    try:
        config = document["config"]
        size, special_count = int(config["default_vocab_size"]), int(config["default_num_special_tokens"])
        limits.refuse_above(limits.MAX_TOKENS, max(size, special_count), "tokens", blob.name)
        listed = {int(entry["rank"]): str(entry["token_str"]) for entry in document.get("special_tokens") or ()}
        limits.refuse_above(_MOST_UNLISTED, special_count - len(listed), "unlisted special tokens", blob.name)
        named = listed or dict(enumerate(_TEKKEN_SPECIALS))
        specials = [named.get(rank, f"<SPECIAL_{rank}>") for rank in range(special_count)]
        entries = sorted(document["vocab"], key=lambda entry: int(entry["rank"]))[: max(size - special_count, 0)]
        vocab = _ranked(specials, [_token(entry["token_bytes"], blob.name) for entry in entries])
        pattern = str.__str__(config["pattern"])
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ReadError(blob.name, "damaged tekken.json: its config or vocabulary has the wrong shape") from error
    return Artifact(blob.name, Format.TEKKEN, {"pattern": pattern}, vocab, blob, {"": quirk} if quirk else {})


def _token(encoded: str, path: str) -> str:
    limits.refuse_above(limits.MAX_TEXT_BYTES, len(encoded) * 3 // 4, "bytes in one token", path)
    try:
        return to_byte_level(binascii.a2b_base64(encoded))
    except binascii.Error as error:
        raise ReadError(path, "a token is not valid base64") from error


def _ranked(specials: Sequence[str], texts: Sequence[str]) -> Vocab:
    """tiktoken first merges the pair whose result has the lowest rank, so the negated rank serves as a score."""
    kinds = bytes([Kind.CONTROL]) * len(specials) + bytes(Kind.NORMAL if text else Kind.UNUSED for text in texts)
    return Vocab([*specials, *texts], kinds, Spelling.BYTE_LEVEL, [-float(rank) for rank in range(len(kinds))])
