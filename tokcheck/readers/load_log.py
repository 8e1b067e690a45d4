"""Reads a pasted llama.cpp load log as a GGUF whose single values are known and whose arrays mostly are not."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from tokcheck.model import gguf as keys
from tokcheck.model import limits
from tokcheck.model.artifact import Artifact, Format, Logged
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError
from tokcheck.model.gguf import Field, GgufType, Header
from tokcheck.model.vocab import Kind
from tokcheck.readers.text import encoding_of, read_all

SIGNATURE = "llama_model_loader: "
_MOST_BYTES = 64 * limits.MIB
# The log states only the number of tokens, and each of them gets a placeholder in memory.
_MOST_TOKENS = 1 << 20
_LONGEST_LINE = 2000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_START = re.compile(r"llama_model_loader: loaded meta data with (\d{1,6}) key-value pairs")
# Until November 2023 the dump gave types but no values.
_ENTRY = re.compile(r"llama_model_loader: - kv +(\d{1,6}): +(\S+) +(\w+)(?:\[(\w+),(\d{1,12})\])? *(?:= ?(.*))?$")
_INFO = re.compile(r"(?:llm_load_print_meta|print_info): (\S[^=]*)= (.*)$")
_TOKEN = re.compile(r"(\d{1,12}) '(.*)'$")
_TYPE_NAMES = ("u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "str", "arr", "u64", "i64", "f64")
_TYPES = dict(zip(_TYPE_NAMES, GgufType, strict=True))
_SPECIAL = re.compile(r"<.+>|\[.+\]")
# The metadata dump omits some values or rounds them to zero. By the end of the key, their labels in the later summary.
_IN_SUMMARY = {
    "general.architecture": "arch",
    "general.name": "general.name",
    "ggml.model": "vocab type",
    "context_length": "n_ctx_train",
    "embedding_length": "n_embd",
    "block_count": "n_layer",
    "feed_forward_length": "n_ff",
    "head_count": "n_head",
    "head_count_kv": "n_head_kv",
    "dimension_count": "n_rot",
    "freq_base": "freq_base_train",
    "layer_norm_epsilon": "f_norm_eps",
    "layer_norm_rms_epsilon": "f_norm_rms_eps",
    **{key: f"{role.upper()} token" for role, key in keys.ROLE_KEYS.items()},
}
_MODEL_NAMES = {"SPM": "llama", "BPE": "gpt2", "WPM": "bert", "UGM": "t5"}


def read_load_log(blob: Blob) -> Artifact:
    data = read_all(blob, _MOST_BYTES)
    text = _COLOUR.sub("", data.decode(encoding_of(data), "replace")).replace("\xa0", " ")
    lines = _first_model([line[:_LONGEST_LINE].rstrip() for line in re.split(r"[\r\n]+", text)])
    entries = [match for line in lines if (match := _ENTRY.search(line))]
    summary = [(match[1].strip(), match[2].strip()) for line in lines if (match := _INFO.search(line))]
    info = dict(reversed(summary))
    tokens = next((entry for entry in entries if entry[2] == keys.TOKENS_KEY), None)
    size = (tokens and tokens[5]) or info.get("n_vocab", "")
    if not entries or not re.fullmatch(r"[0-9]{1,12}", size):
        raise ReadError(blob.name, "a llama.cpp log, but without the lines of its metadata dump that list the tokens")
    limits.refuse_above(_MOST_TOKENS, int(size), "tokens in a log", blob.name)
    named = [(name, found) for name, value in summary if name.endswith(" token") and (found := _TOKEN.match(value))]
    known = _listed_tokens(tokens and tokens[6]) | {int(m[1]): m[2] for name, m in named if name != "LF token"}
    values = {entry[2]: _field(entry, info) for entry in entries if entry[3] != "arr"}
    metadata = {key: value for key, value in values.items() if value} | _table(int(size), known)
    stated = next((int(match[1]) for line in lines if (match := _START.search(line))), None)
    is_whole = stated is not None and len({int(entry[1]) for entry in entries}) == stated
    arrays = {
        entry[2] for entry in entries if entry[3] == "arr" and not entry[2].startswith(("tokenizer.", "general."))
    }
    unread = frozenset(key for key, value in values.items() if value is None) | arrays
    stops = tuple(int(match[1]) for name, match in named if name == "EOG token")
    return Artifact(blob.name, Format.GGUF, Header(3, metadata), logged=Logged(is_whole, unread, stops))


def _first_model(lines: list[str]) -> list[str]:
    """A server's log can hold several loads."""
    starts = [place for place, line in enumerate(lines) if _START.search(line)]
    stretches = [lines[start:end] for start, end in zip(starts, [*starts[1:], len(lines)], strict=False)]
    return next((found for found in stretches if any(keys.TOKENS_KEY in line for line in found)), lines)


def _field(entry: re.Match[str], info: dict[str, str]) -> Field | None:
    key, value_type, text = entry[2], _TYPES.get(entry[3]), entry[6]
    if text in (None, "0.000000"):
        label = next((label for ending, label in _IN_SUMMARY.items() if f".{key}".endswith(f".{ending}")), "")
        text = _MODEL_NAMES.get(info[label], info[label]) if label in info else None
    if text is None or value_type is None:
        return None
    if value_type is GgufType.STRING:
        return Field(value_type, text)
    word = text.partition(" ")[0]
    if value_type is GgufType.BOOL:
        return Field(value_type, word == "true") if word in ("true", "false") else None
    with suppress(ValueError):
        return Field(value_type, float(word) if value_type.name.startswith("FLOAT") else int(word))
    return None


def _listed_tokens(start: str | None) -> dict[int, str]:
    """The first few tokens, which are all that the dump shows."""
    found: dict[int, str] = {}
    with suppress(ValueError):
        for place, match in enumerate(re.finditer(r'"(?:\\.|[^"\\])*"', start or "")):
            found[place] = json.loads(match[0], strict=False)
    return found


def _table(size: int, known: dict[int, str]) -> dict[str, Any]:
    texts, kinds = [f"[PAD{token_id}]" for token_id in range(size)], [int(Kind.UNUSED)] * size
    for token_id, text in known.items():
        if token_id < size and text:
            texts[token_id], kinds[token_id] = text, int(Kind.CONTROL if _SPECIAL.fullmatch(text) else Kind.NORMAL)
    return {
        keys.TOKENS_KEY: Field(GgufType.ARRAY, texts, GgufType.STRING),
        keys.TYPES_KEY: Field(GgufType.ARRAY, kinds, GgufType.INT32),
        keys.MERGES_KEY: Field(GgufType.ARRAY, [], GgufType.STRING),
    }
