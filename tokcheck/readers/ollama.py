"""Reads an Ollama model, from the store or from a Modelfile. It is a GGUF with settings that override its own."""

from __future__ import annotations

import json
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from tokcheck.model import limits
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError
from tokcheck.model.ollama import Command, Modelfile
from tokcheck.model.run import Run
from tokcheck.readers.gguf_header import read_header
from tokcheck.readers.gguf_purpose import accessory_kind
from tokcheck.readers.text import read_json, read_json_object, read_text
from tokcheck.sources import ollama_store
from tokcheck.sources.interrupted import refuse_interrupted_file
from tokcheck.sources.local import FileBlob

_LAYER = "application/vnd.ollama.image."
_TEXT_LAYERS = {"template": "TEMPLATE", "prompt": "TEMPLATE", "system": "SYSTEM", "license": "LICENSE"}
_FILE_LAYERS = {"projector": "FROM", "adapter": "ADAPTER", "draft": "DRAFT"}
_WRONG_SHAPE = "its manifest or one of its layers has the wrong shape"

_UNPRINTABLE = ("Cc", "Cf", "Co", "Zs", "Zl", "Zp")
_NAMES = "FROM|TEMPLATE|SYSTEM|PARAMETER|ADAPTER|DRAFT|LICENSE|MESSAGE|RENDERER|PARSER|REQUIRES"
_WITH_KEY = ("PARAMETER", "MESSAGE")
_BLANK = re.compile(r"\s*(?:#[^\r\n]*\s*)*")
_COMMAND = re.compile(rf"(?i)({_NAMES})[ \t]+")
_KEY = re.compile(r"(\w+)[ \t]+")
_BARE = re.compile(r"[^\r\n]*")
# A quoted value may hold quotes, so only a quote at the end of a line closes it.
_CLOSING = {quotes: re.compile(rf"{quotes}[ \t]*(?=[\r\n]|\Z)") for quotes in ('"""', '"')}


def read_stored(name: str, run: Run | None = None) -> Artifact:
    return read_manifest(ollama_store.manifest_of(name), ollama_store.PREFIX + name, run)


def layers_of(manifest: FileBlob, shown: str) -> list[tuple[str, FileBlob]]:
    """Each layer's kind and file."""
    try:
        layers = [(it["mediaType"], it["digest"]) for it in read_json_object(manifest).value["layers"]]
        return [(kind.removeprefix(_LAYER), ollama_store.blob_of(manifest, digest, shown)) for kind, digest in layers]
    except (KeyError, TypeError, AttributeError) as error:
        raise ReadError(shown, _WRONG_SHAPE) from error


def read_manifest(manifest: FileBlob, shown: str, run: Run | None = None) -> Artifact:
    document = read_json_object(manifest).value
    try:
        blobs = layers_of(manifest, shown)
        commands = [command for kind, blob in blobs for command in _commands(kind, blob)]
        if digest := (document.get("config") or {}).get("digest"):
            config = read_json_object(ollama_store.blob_of(manifest, digest, shown)).value
            commands += [Command(key.upper(), str(config[key])) for key in ("renderer", "parser") if config.get(key)]
    except (KeyError, TypeError, AttributeError) as error:
        raise ReadError(shown, _WRONG_SHAPE) from error
    model = next((blob for kind, blob in blobs if kind == "model"), None)
    if model is None:
        raise ReadError(shown, "it has no GGUF layer; it may be a cloud or a safetensors model")
    return replace(_read_gguf(model, run), path=shown, modelfile=Modelfile(tuple(commands), is_stored=True))


def _commands(kind: str, blob: FileBlob) -> Iterator[Command]:
    if kind in _TEXT_LAYERS:
        yield Command(_TEXT_LAYERS[kind], read_text(blob, limits.MAX_TEXT_BYTES, keep_line_ends=True).value)
    elif kind in _FILE_LAYERS:
        yield Command(_FILE_LAYERS[kind], str(blob.local_path.absolute()))
    elif kind == "messages":
        yield from (Command("MESSAGE", str(item["content"]), str(item["role"])) for item in read_json(blob).value)
    elif kind == "params":
        yield from _parameters(read_json_object(blob).value)


def _parameters(parameters: Mapping[str, Any]) -> Iterator[Command]:
    for key, values in parameters.items():
        for value in values if isinstance(values, list) else [values]:
            yield Command("PARAMETER", value if isinstance(value, str) else json.dumps(value), key)


def read_modelfile(blob: Blob, run: Run | None = None) -> Artifact:
    if blob.local_path is None:
        raise ReadError(blob.name, "a Modelfile names other files, so it must be on this computer")
    folder, model, commands = os.path.dirname(blob.name), None, []
    text = read_text(blob, 16 * limits.MAX_TEXT_BYTES, keep_line_ends=True).value  # as Ollama keeps them
    for command in parse_modelfile(text, blob.name):
        if command.name == "FROM":
            found = _read_from(command.value, folder, blob.name, run)
            if model is None and not accessory_kind(found):
                model = found
                continue
        if command.name in _FILE_LAYERS.values():
            command = replace(command, value=os.path.abspath(_beside(folder, command.value)))
        else:
            command = replace(command, value=_printable(command.value))
        commands.append(command)
    if model is None:
        raise ReadError(blob.name, "the Modelfile has no FROM line that names a model")
    return replace(model, path=blob.name, modelfile=Modelfile(tuple(commands)).over(model.modelfile or Modelfile(())))


def _printable(value: str) -> str:
    """Ollama drops the characters that Go does not call printable, such as a no-break space."""
    dropped = {ord(it): None for it in set(value) if it not in " \t\r\n" and unicodedata.category(it) in _UNPRINTABLE}
    return value.translate(dropped)


def _beside(folder: str, name: str) -> str:
    if os.name != "nt":  # the name is UTF-8, whatever the locale is
        name = os.fsdecode(name.encode("utf-8", "replace"))
    return os.path.join(folder, os.path.expanduser(name))


def _read_from(value: str, folder: str, modelfile: str, run: Run | None) -> Artifact:
    path = _beside(folder, value)
    if os.path.isdir(path):
        raise ReadError(modelfile, f"FROM names the folder {value}, which Ollama converts itself; check that folder")
    is_stored = not os.path.exists(path) and ollama_store.is_model_name(value) and not value.lower().endswith(".gguf")
    try:
        return read_stored(value, run) if is_stored else _read_gguf(FileBlob(path), run)
    except ReadError as error:
        raise ReadError(modelfile, f"FROM {value}: {error.cause}") from error


def _read_gguf(blob: Blob, run: Run | None) -> Artifact:
    refuse_interrupted_file(blob, blob.read(0, 4))
    return Artifact(blob.name, Format.GGUF, read_header(blob, run), source=blob)


def is_modelfile(start: str) -> bool:
    return _COMMAND.match(start, _skip_blank(start, 0)) is not None


def parse_modelfile(text: str, path: str) -> list[Command]:
    commands, position = [], _skip_blank(text, 0)
    line = text.count("\n", 0, position) + 1
    while position < len(text):
        found = _COMMAND.match(text, position)
        key = _KEY.match(text, found.end()) if found and found[1].upper() in _WITH_KEY else None
        if found is None or (key is None and found[1].upper() in _WITH_KEY):
            raise _error(path, text, position, "is not a Modelfile command with its value")
        value, end = _value(text, (key or found).end(), path)
        commands.append(Command(found[1].upper(), value, key[1] if key else "", line))
        start, position = position, _skip_blank(text, end)
        line += text.count("\n", start, position)
    return commands


def _value(text: str, start: int, path: str) -> tuple[str, int]:
    for quotes, closing in _CLOSING.items():
        if text.startswith(quotes, start):
            if (end := closing.search(text, start + len(quotes))) is None:
                raise _error(path, text, start, f"opens a value with {quotes} that is never closed")
            return text[start + len(quotes) : end.start()], end.end()
    line = _BARE.match(text, start)
    assert line
    return line[0].strip(), line.end()


def _skip_blank(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    assert blank
    return blank.end()


def _error(path: str, text: str, position: int, cause: str) -> ReadError:
    line = text.count("\n", 0, position) + 1
    return ReadError(path, f"line {line:,} {cause}")
