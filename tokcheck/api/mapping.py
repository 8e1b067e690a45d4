"""`map_ids`: one vocabulary in terms of another."""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tokcheck.api.boundary import public
from tokcheck.api.inputs import open_model
from tokcheck.fix.storage import disk
from tokcheck.fix.storage.locking import inherit_access
from tokcheck.mapping.relating import map_models
from tokcheck.mapping.result import IdMap
from tokcheck.model.blob import Folder
from tokcheck.model.errors import UsageError, WriteError
from tokcheck.model.report import plain_data
from tokcheck.runtimes.runtime import Model

_GGUF_MAGIC = b"GGUF"


@public
def map_ids(a: object, b: object, *, output: str | os.PathLike[str] | None = None) -> IdMap:
    """Matches A's tokens with B's by what they stand for. `output` saves the JSON document."""
    models = open_model(a), open_model(b)
    result = map_models(*models)
    if output is not None:
        name = os.fspath(output)
        try:
            _check_output(name, models)
            _write_whole(Path(name), json.dumps(plain_data(result.to_dict())).encode() + b"\n")
        except OSError as error:
            raise WriteError(name, (error.strerror or str(error)).lower()) from error
    return result


def _check_output(name: str, models: Sequence[Model]) -> None:
    path = Path(name)
    if name.endswith(("/", os.sep)) or (path.exists() and not path.is_file()):
        raise UsageError(f"{name}: the output must be a regular file, such as map.json")
    if not path.exists():
        return
    with open(path, "rb") as file:
        start = file.read(32)
    if start.startswith(b'{"schema": '):  # a map saved earlier, which may lie in a model's folder
        return
    if any(file.exists() and path.samefile(file) for model in models for file in _files_of(model)):
        raise UsageError(f"{name}: the output would replace an input; choose another name")
    # The other shards of a split GGUF are inputs too.
    if start.startswith(_GGUF_MAGIC):
        raise UsageError(f"{name}: the output would replace a GGUF; choose another name")


def _files_of(model: Model) -> list[Path]:
    source = model.artifact.source
    if source is None or source.local_path is None:
        return [Path(model.path)]
    if isinstance(source, Folder):
        return [source.local_path / name for name in source.files]
    return [source.local_path, Path(model.path)]


def _write_whole(path: Path, data: bytes) -> None:
    partial = path.with_name(f".tokcheck-{uuid.uuid4().hex}.partial")
    try:
        with disk.opened(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
            if path.exists():
                inherit_access(path, partial)
            disk.write_at(fd, 0, data)
            disk.sync(fd)
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            partial.unlink()
    disk.sync_folder(path.parent)
