"""Reads a pasted llama.cpp load log as a GGUF whose single values are known and whose arrays mostly are not."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any

from tokcheck.knowledge.llamacpp_messages import HOW_TO_DUMP
from tokcheck.model import gguf as keys
from tokcheck.model import limits
from tokcheck.model.artifact import Artifact, Format, Logged
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError
from tokcheck.model.gguf import Field, GgufType, Header
from tokcheck.model.vocab import Kind
from tokcheck.readers.log_messages import errors_in, warnings_in
from tokcheck.readers.text import encoding_of, read_all

# Any of these marks a log: the dump, the summary, an error, or a line that is printed even without `--verbose`.
_SIGNS = (
    *("llama_model_loader: ", "llm_load_print_meta: ", "print_info: ", "llm_load_vocab: ", "llama_model_load"),
    *("error loading model", "gguf_init_from_", "GGML_ASSERT", "unknown model architecture: ", "unknown pre-tokenizer"),
    *("missing pre-tokenizer type", "common_init_", "load_model: ", "llama_context: ", "system_info: n_threads"),
    *("clip_init: ", "mtmd_init_from_file: ", "common_chat_templates_init: ", "main: exiting due to "),
)
_MOST_BYTES = 64 * limits.MIB
# The log states only the number of tokens, and each of them gets a placeholder in memory.
_MOST_TOKENS = 1 << 20
_LONGEST_LINE = 2000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_START = re.compile(r"llama_model_loader: loaded meta data with (\d{1,6}) key-value pairs")
# Until November 2023 the dump gave types but no values.
_ENTRY = re.compile(r"llama_model_loader: - kv +(\d{1,6}): +(\S+) +(\w+)(?:\[(\w+),(\d{1,12})\])? *(?:= ?(.*))?$")
_INFO = re.compile(r"(?:llm_load_print_meta|print_info): (\S[^=]*)= (.*)$")
_BUILD = re.compile(r"\bbuild(?:_info)? {0,12}[:=]? b?([0-9]{1,6})(?: \(|-)[0-9a-f]{6}")
_TOKEN = re.compile(r"(\d{1,12}) '(.*)'$")
_LISTED_STOP = re.compile(r"load: +- (\d{1,12}) \('(.*)'\)$")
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
_SIZES = ("block_count", "embedding_length", "feed_forward_length", "attention.head_count")
_MODEL_NAMES = {"SPM": "llama", "BPE": "gpt2", "WPM": "bert", "UGM": "t5", "RWKV": "rwkv", "PLaMo2": "plamo2"}


def is_load_log(text: str) -> bool:
    return any(sign in text for sign in _SIGNS)


def read_load_log(blob: Blob) -> Artifact:
    everything = _lines(read_all(blob, _MOST_BYTES))
    lines = _one_load(everything)
    entries = [match for line in lines if (match := _ENTRY.search(line))]
    summary = [(match[1].strip(), match[2].strip()) for line in lines if (match := _INFO.search(line))]
    info = dict(reversed(summary))
    arrays = {entry[2]: entry for entry in entries if entry[3] == "arr"}
    starts = {key: entry[6] or "" for key, entry in arrays.items()}
    size = _length(arrays.get(keys.TOKENS_KEY), info.get("n_vocab"))
    errors, warnings = errors_in(everything), warnings_in(lines)
    if size is None and not errors and not warnings:
        cause = "a llama.cpp log, but without the lines of its metadata dump that list the tokens"
        raise ReadError(blob.name, f"{cause}; {HOW_TO_DUMP}")
    limits.refuse_above(_MOST_TOKENS, size or 0, "tokens in a log", blob.name)
    named = [(name, found) for name, value in summary if name.endswith(" token") and (found := _TOKEN.match(value))]
    stops = {int(match[1]): match[2] for name, match in named if name == "EOG token"}
    stops |= {int(match[1]): match[2] for line in lines if (match := _LISTED_STOP.search(line))}
    known = _listed_tokens(starts.get(keys.TOKENS_KEY)) | stops
    known |= {int(match[1]): match[2] for name, match in named if name != "LF token"}
    values = {entry[2]: _field(entry[2], entry[3], entry[6], info) for entry in entries if entry[3] != "arr"}
    stated = next((int(match[1]) for line in lines if (match := _START.search(line))), None)
    is_whole = stated is not None and len({int(entry[1]) for entry in entries}) == stated
    summarized = {} if is_whole else _from_summary(info, {*values, *arrays})
    metadata = {key: value for key, value in values.items() if value} | summarized | _table(size or 0, known)
    unread = {key for key, value in values.items() if value is None}
    unread |= {key for key in arrays if not key.startswith(("tokenizer.", "general."))}
    logged = Logged(
        is_whole,
        frozenset(unread),
        tuple(stops),
        has_dump=bool(entries),
        summarized=frozenset(summarized),
        size=size,
        merges=_length(arrays.get(keys.MERGES_KEY), info.get("n_merges")),
        tokens=known,
        kinds=tuple(int(number) for number in _listed_numbers(starts.get(keys.TYPES_KEY))),
        scores=_listed_numbers(starts.get(keys.SCORES_KEY)),
        build=next((match[1] for line in everything if (match := _BUILD.search(line))), None),
        errors=errors,
        warnings=warnings,
    )
    return Artifact(blob.name, Format.GGUF, Header(3, metadata), logged=logged)


def _lines(data: bytes) -> list[str]:
    text = _COLOUR.sub("", data.decode(encoding_of(data), "replace")).replace("\xa0", " ").replace("\t", " ")
    parts = (part for line in re.split(r"[\r\n]+", text) for part in _unpacked(line))
    return [part[:_LONGEST_LINE].rstrip() for part in parts]


def _unpacked(line: str) -> list[str]:
    """Docker and llama.cpp's own JSON logs write each line as a string in an object."""
    if line.startswith("{"):
        with suppress(ValueError, RecursionError):
            return [part for text in json.loads(line).values() if isinstance(text, str) for part in text.split("\n")]
    return [line]


def _one_load(lines: list[str]) -> list[str]:
    """A server's log can hold several loads. The first that failed is read, or else the first that lists tokens."""
    starts = [place for place, line in enumerate(lines) if _START.search(line)]
    stretches = [lines[start:end] for start, end in zip(starts, [*starts[1:], len(lines)], strict=False)]
    failed = (found for found in stretches if any("error loading model" in line for line in found))
    listing = (found for found in stretches if any(keys.TOKENS_KEY in line or "n_vocab" in line for line in found))
    return next(failed, None) or next(listing, lines)


def _length(array: re.Match[str] | None, in_summary: str | None) -> int | None:
    text = (array and array[5]) or in_summary or ""
    return int(text) if re.fullmatch(r"[0-9]{1,12}", text) else None


def _from_summary(info: dict[str, str], dumped: set[str]) -> dict[str, Field]:
    """The values that the summary gives for keys whose lines are missing. koboldcpp prints no dump at all."""
    types = {"general.architecture": "str", keys.MODEL_KEY: "str"}
    types |= {keys.ROLE_KEYS["bos"]: "u32", keys.ROLE_KEYS["eos"]: "u32"}
    if architecture := info.get("arch"):
        types |= {f"{architecture}.{name}": "u32" for name in _SIZES}
    fields = {key: _field(key, name, None, info) for key, name in types.items() if key not in dumped}
    return {key: found for key, found in fields.items() if found}


def _listed_numbers(start: str | None) -> tuple[float, ...]:
    """The first few numbers of an array, without a last one that is cut off."""
    return tuple(map(_decimal, re.findall(r"(-?\d{1,12}(?:[.,]\d+)?)(?:, |\])", start or "")))


def _decimal(text: str) -> float:
    """llama.cpp prints numbers in the locale of the program that embeds it, which may have a decimal comma."""
    return float(text.replace(",", "."))


def _field(key: str, type_name: str, text: str | None, info: dict[str, str]) -> Field | None:
    value_type = _TYPES.get(type_name)
    if text in (None, "0.000000", "0,000000"):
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
        return Field(value_type, _decimal(word) if value_type.name.startswith("FLOAT") else int(word))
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
