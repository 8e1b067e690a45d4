"""Turns whatever the caller names into a loaded model."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial

from tokcheck.api.release import Member, default_quant
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob, Folder
from tokcheck.model.run import Run
from tokcheck.readers import live
from tokcheck.readers.detect import read_file
from tokcheck.readers.folder import read_folder
from tokcheck.readers.gguf_purpose import holds_accessory
from tokcheck.readers.ollama import read_stored
from tokcheck.runtimes.registry import open_named, resolve, with_real_engine
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.address import is_address
from tokcheck.runtimes.servers.runtime import open_server, renew_budget
from tokcheck.runtimes.tokenizers.runtime import read_while_loading
from tokcheck.sources import ollama_store
from tokcheck.sources.names import open_source


def read(source: object, run: Run | None = None) -> Artifact:
    run = run or Run()
    if isinstance(known := getattr(source, "_artifact", None), Artifact):  # what `load` returns
        renew_budget(known)
        return known
    if isinstance(source, str) and (held := open_named(source)):
        return held
    if isinstance(source, str) and is_address(source):
        return open_server(source, run)
    if isinstance(source, str) and source.startswith(ollama_store.PREFIX) and not os.path.lexists(source):
        return read_stored(source.removeprefix(ollama_store.PREFIX), run)
    if isinstance(source, str | os.PathLike):
        source = open_source(source, run, holds_accessory)
    if isinstance(source, Folder):
        source = default_quant(source) or source
    if isinstance(source, Member):
        source = source.open()
    if not isinstance(source, Blob | Folder):
        return live.read_object(source)
    parse = partial(read_folder, source) if isinstance(source, Folder) else partial(read_file, source, run)
    return read_while_loading(source, parse)


def open_model(source: object, run: Run | None = None) -> Model:
    run = run or Run()
    model = with_real_engine(resolve(read(source, run)), run.engines)
    # Stop tokens belong to the model's generation config, which a tokenizer object does not hold.
    return replace(model, stops=None) if live.is_transformers_tokenizer(source) else model
