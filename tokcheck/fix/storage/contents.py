"""Tells what a file holds, as far as that decides whether another file may take its place."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import orjson

from tokcheck.model import limits
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.errors import FileError
from tokcheck.readers.data_file import DataFile
from tokcheck.readers.detect import read_file
from tokcheck.readers.examples import COLUMNS, shape_row
from tokcheck.readers.gguf_header import MAGIC
from tokcheck.readers.gguf_purpose import accessory_kind
from tokcheck.readers.gguf_shards import shard_count
from tokcheck.readers.ollama import parse_modelfile
from tokcheck.readers.row_texts import UnknownRowError
from tokcheck.readers.text import HEAD_BYTES, encoding_of, read_json_object, read_text
from tokcheck.sources.local import FileBlob


class Contents(NamedTuple):
    kind: str  # worded to continue "it is ..."
    has_tensors: bool = False


GGUF_VOCABULARY = Contents("a GGUF")
GGUF_MODEL = Contents("a GGUF", has_tensors=True)
GGUF_SHARD = Contents("a part of a split GGUF", has_tensors=True)
TOKENIZER_JSON = Contents("a tokenizer.json")
VOCAB_TXT = Contents("a vocab.txt")
SENTENCEPIECE = Contents("a SentencePiece model")
TIKTOKEN = Contents("a tiktoken file")
LLAMA2C_TOKENIZER = Contents("a llama2.c tokenizer")
MODELFILE = Contents("a Modelfile")
ID_MAP = Contents("a map of ids")
TRAINING_SET = Contents("a training set")
DROPPED_ROWS = Contents("a list of dropped rows")
VECTORS = Contents("a file of test vectors")
UNKNOWN = Contents("another kind of file")

_BY_FORMAT = {
    Format.SENTENCEPIECE: SENTENCEPIECE,
    Format.TIKTOKEN: TIKTOKEN,
    Format.TEKKEN: Contents("a tekken.json"),
    Format.LLAMA2C_TOKENIZER: LLAMA2C_TOKENIZER,
    Format.LLAMA2C_MODEL: Contents("a llama2.c model", has_tensors=True),
}
# A saved report starts as a map does, and lacks these.
_KEYS_OF_A_MAP = {"schema", "a", "b", "relation", "ids"}


def contents_of(path: Path) -> Contents:
    """Goes by the bytes, and never by the name. A file that cannot be read is `UNKNOWN`."""
    try:
        blob = FileBlob(str(path))
        is_gguf = blob.read(0, len(MAGIC)) == MAGIC
    except FileError:
        return UNKNOWN
    if _is_json_lines(blob):
        return _contents_of_rows(path)  # and a large one is not parsed whole, as if it were a model's file
    if not is_gguf and _is_modelfile(blob):
        return MODELFILE
    try:
        artifact = read_file(blob)
    except FileError:
        if is_gguf:
            return GGUF_MODEL  # its header is damaged or newer than we are, and tensors may follow it
        return ID_MAP if _is_map(blob) else _contents_of_rows(path)
    if artifact.format is Format.GGUF and not is_gguf:
        return UNKNOWN  # a load log, which is read as the GGUF that it describes
    return contents_of_model(artifact)


def contents_of_model(model: Artifact) -> Contents:
    """What the file holds from which `model` was read, and so what a copy of it holds."""
    if model.format is Format.GGUF:
        if shard_count(model.content) > 1:
            return GGUF_SHARD
        return Contents(accessory_kind(model) or GGUF_MODEL.kind, has_tensors=bool(model.content.tensors))
    if model.format is Format.TOKENIZER_JSON and isinstance(model.source, Blob):
        head = model.source.read(0, HEAD_BYTES)
        is_json = head.decode(encoding_of(head), "ignore").lstrip().startswith("{")
        return TOKENIZER_JSON if is_json else VOCAB_TXT
    return _BY_FORMAT.get(model.format, UNKNOWN)


def _is_json_lines(blob: Blob) -> bool:
    """In a single document, nothing follows a first line that is a whole object."""
    with suppress(FileError, orjson.JSONDecodeError):
        first, _, rest = blob.read(0, min(blob.size, limits.MIB)).partition(b"\n")
        return bool(rest.strip()) and isinstance(orjson.loads(first), dict)
    return False


def _is_map(blob: Blob) -> bool:
    try:
        return blob.read(0, 1) == b"{" and _KEYS_OF_A_MAP.issubset(read_json_object(blob).value)
    except FileError:
        return False


def _is_modelfile(blob: Blob) -> bool:
    """It need not name a model that exists."""
    try:
        commands = parse_modelfile(read_text(blob, limits.MAX_TEXT_BYTES).value, blob.name)
    except FileError:
        return False
    return any(command.name == "FROM" and " " not in command.value.strip('"') for command in commands)


def _contents_of_rows(path: Path) -> Contents:
    """By the first row. Any text could be trained on, so plain text does not count."""
    with suppress(FileError, OSError, UnknownRowError), path.open("rb") as raw:
        row = next(DataFile(str(path), raw, finds_json=True).rows(COLUMNS), None)
        if row and isinstance(row.value, dict):
            if row.value.keys() >= {"file", "row", "reason"}:
                return DROPPED_ROWS
            if row.value.keys() == {"text", "add_special", "ids", "decoded"}:
                return VECTORS
            shape_row(row.value)
            return TRAINING_SET
    return UNKNOWN
