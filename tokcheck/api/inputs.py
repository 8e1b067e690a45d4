"""Turns whatever the caller names into a loaded model."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tokcheck.api.adapters import as_adapter, can_be_base, with_named_base
from tokcheck.api.loaded_models import as_folder
from tokcheck.api.misplaced import suggesting_the_command
from tokcheck.api.release import Member, default_quant
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob, Folder
from tokcheck.model.errors import FileError, ReadError, UsageError
from tokcheck.model.run import Run
from tokcheck.readers import live
from tokcheck.readers.adapter import holds_lora, is_adapter_folder, is_lora_gguf, read_adapter_folder, with_base
from tokcheck.readers.detect import read_file
from tokcheck.readers.folder import read_folder
from tokcheck.readers.gguf_purpose import holds_accessory
from tokcheck.readers.ollama import read_manifest, read_stored
from tokcheck.runtimes.ports.in_python import PythonPort, is_port
from tokcheck.runtimes.ports.port import Port
from tokcheck.runtimes.ports.runtime import as_artifact, port_of
from tokcheck.runtimes.registry import open_named, resolve, with_real_engine
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.address import is_address
from tokcheck.runtimes.servers.runtime import open_server, renew_budget
from tokcheck.runtimes.tokenizers.runtime import read_while_loading
from tokcheck.sources import ollama_store
from tokcheck.sources.local import FileBlob
from tokcheck.sources.names import open_source


def read(source: object, run: Run | None = None) -> Artifact:
    run = run or Run()
    if isinstance(source, Artifact):
        return source
    if isinstance(known := getattr(source, "_artifact", None), Artifact):  # what `load` returns
        renew_budget(known)
        return known
    if isinstance(source, str) and (held := open_named(source)):
        return held
    if isinstance(source, str) and is_address(source):
        return open_server(source, run)
    if isinstance(source, str) and source.startswith(ollama_store.PREFIX) and not os.path.lexists(source):
        return read_stored(source.removeprefix(ollama_store.PREFIX), run)
    if isinstance(source, str | os.PathLike) and ollama_store.is_manifest(path := os.fsdecode(source)):
        return read_manifest(FileBlob(path), path, run)
    if isinstance(source, str | os.PathLike):
        source = open_source(source, run, holds_accessory)
    source = as_folder(source, run) or source
    if isinstance(source, Folder):
        source = default_quant(source) or source
    if isinstance(source, Member):
        source = source.open()
    if not isinstance(source, Blob | Folder):
        return live.read_object(source) or _as_port(source)
    if isinstance(source, Blob):
        return read_while_loading(source, partial(read_file, source, run))
    reader = read_adapter_folder if is_adapter_folder(source) else read_folder
    return read_while_loading(source, partial(reader, source))


def _as_port(thing: object) -> Artifact:
    if isinstance(thing, Port):
        return as_artifact(thing)
    if is_port(thing):
        return as_artifact(PythonPort(thing))
    raise UsageError(
        f"cannot read a {type(thing).__name__}: expected a path, a transformers model or tokenizer, "
        "a tokenizers.Tokenizer, a SentencePieceProcessor, a GGUFWriter, a GGUFReader, or a function from text to ids"
    )


def open_model(source: object, run: Run | None = None) -> Model:
    """An adapter's folder comes with the base that it names, and must have a tokenizer in one of the two."""
    model = open_candidate(source, run or Run())
    if (adapter := model.artifact.adapter) and not model.artifact.parts:
        reason = adapter.why_no_base or "its base is not a folder"
        raise ReadError(model.path, f"no tokenizer in this folder: it is an adapter, and {reason}")
    return model


def open_candidate(
    source: object, run: Run, reference: Model | None = None, takes_lora: bool = False, named_with: object = None
) -> Model:
    """Opens a model that is to be judged. An adapter's base is the reference, or else the one that it names.

    A LoRA GGUF is left as an accessory, which is skipped, unless `takes_lora` is set. `named_with` is the first input
    of the command, which an error's advice may name.
    """
    with suggesting_the_command(source, reference.path if reference else named_with):
        artifact = read(source, run)
    if port_of(artifact) and reference is not None and reference.shows("tokens"):
        artifact = replace(artifact, vocab=reference.vocab)
    if takes_lora and is_lora_gguf(artifact):
        artifact = as_adapter(artifact)
    if artifact.adapter and reference is not None and can_be_base(reference):
        artifact = with_base(artifact, reference.artifact)
    elif artifact.adapter and artifact.adapter.base is None:
        artifact = with_named_base(artifact, partial(read, run=run))
    model = with_real_engine(resolve(artifact), run.engines)
    # Stop tokens belong to the model's generation config, which a tokenizer object does not hold.
    return replace(model, stops=None) if live.is_transformers_tokenizer(source) else model


def readable_models(sources: Sequence[object], run: Run) -> Iterator[Model]:
    """An input that cannot be read is reported when its own turn comes."""
    for source in sources:
        with suppress(FileError):
            yield resolve(read(source, run))


def asks_about_loras(sources: Sequence[object]) -> bool:
    """Whether LoRA GGUFs are what the user asks about. Among the files of a release they are only accessories."""
    if len(sources) == 1:
        return True
    # Only local files are looked into, since each look at the Hub costs requests.
    paths = [os.fsdecode(source) for source in sources if isinstance(source, str | os.PathLike)]
    return len(paths) == len(sources) and all(map(holds_lora, paths))
