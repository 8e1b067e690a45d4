"""Turns whatever the caller names into a loaded model."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace

from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Folder
from tokcheck.readers import live
from tokcheck.readers.detect import read_file
from tokcheck.readers.folder import read_folder
from tokcheck.runtimes.loaded import Loaded
from tokcheck.runtimes.real_engines import with_real_engine
from tokcheck.runtimes.resolve import resolve
from tokcheck.sources.local import open_local


def read(source: object) -> Artifact:
    if isinstance(known := getattr(source, "_artifact", None), Artifact):  # what `load` returns
        return known
    if not isinstance(source, str | os.PathLike):
        return live.read_object(source)
    opened = open_local(os.fsdecode(source))
    return read_folder(opened) if isinstance(opened, Folder) else read_file(opened)


def open_model(source: object, engines: Collection[str] = ()) -> Loaded:
    model = with_real_engine(resolve(read(source)), engines)
    # Stop tokens belong to the model's generation config, which a tokenizer object does not hold.
    return replace(model, stops=None) if live.is_transformers_tokenizer(source) else model
