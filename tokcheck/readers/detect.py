"""Picks the reader for one file, by its content."""

from __future__ import annotations

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError
from tokcheck.model.run import Run
from tokcheck.readers import (
    gguf_header,
    llama2c,
    load_log,
    ollama,
    ranks,
    sentencepiece_model,
    tokenizer_json,
    vocab_files,
)
from tokcheck.readers.text import HEAD_BYTES, encoding_of, read_json, refuse_foreign
from tokcheck.sources.interrupted import refuse_interrupted_file

# A log or a Modelfile may start with many lines that say nothing about its format.
_TEXT_HEAD_BYTES = 1 << 20


def read_file(blob: Blob, run: Run | None = None) -> Artifact:
    head = blob.read(0, HEAD_BYTES)
    refuse_interrupted_file(blob, head)
    if head.startswith(gguf_header.MAGIC):
        return Artifact(blob.name, Format.GGUF, gguf_header.read_header(blob, run), source=blob)
    if sentencepiece_model.is_sentencepiece(head):
        return sentencepiece_model.read_sentencepiece(blob)
    if llama2c.is_llama2c_tokenizer(head):
        return llama2c.read_llama2c_tokenizer(blob)
    if llama2c.is_llama2c_model(head):
        return llama2c.read_llama2c_model(blob)
    refuse_foreign(blob.name, head)
    text = head.decode(encoding_of(head), "ignore").lstrip()
    if text.startswith(("[PAD]", "[UNK]")):
        return vocab_files.read_vocab_txt(blob, {})
    longer = text if text.startswith("{") else blob.read(0, _TEXT_HEAD_BYTES).decode(encoding_of(head), "ignore")
    if ollama.is_modelfile(longer):
        return ollama.read_modelfile(blob, run)
    if load_log.is_load_log(longer):
        return load_log.read_load_log(blob)
    if text.startswith(("{", "[")):
        return _read_json_file(blob)
    if ranks.is_tiktoken(text):
        return ranks.read_tiktoken(blob)
    if text.startswith("#version"):
        raise ReadError(blob.name, "a merges.txt, which is half a tokenizer; name its folder")
    if text.startswith(("```", "//", "/*")):
        raise ReadError(blob.name, "it starts with a code fence or a comment, which JSON does not allow")
    if gguf_header.MAGIC.startswith(head):
        raise ReadError(blob.name, f"truncated GGUF: it ends after {blob.size} bytes")
    raise ReadError(blob.name, "not a GGUF file, a tokenizer.json, a SentencePiece model or another tokenizer file")


def _read_json_file(blob: Blob) -> Artifact:
    parsed = read_json(blob)
    if tokenizer_json.is_tokenizer_json(parsed.value):
        return tokenizer_json.from_file(blob, parsed.value, parsed.quirk)
    if ranks.is_tekken(parsed.value):
        return ranks.from_tekken(blob, parsed.value, parsed.quirk)
    if isinstance(parsed.value, dict) and parsed.value.keys() == {"error"}:
        raise ReadError(blob.name, "a server's error message, saved by a failed download")
    raise ReadError(blob.name, "JSON, but not a whole tokenizer; if it belongs to a model, name the folder")
