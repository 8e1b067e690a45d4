"""An adapter: a folder that PEFT or mlx-lm saved, or a LoRA GGUF. Only the config and the tensors' headers are read."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from tokcheck.model.artifact import Adapter, Artifact, Format
from tokcheck.model.blob import Folder
from tokcheck.model.errors import MissingFileError, ReadError
from tokcheck.model.gguf import Header
from tokcheck.model.memo import memoized
from tokcheck.readers import folder as names
from tokcheck.readers.gguf_header import read_header
from tokcheck.readers.safetensors import Tensor, read_tensors, renamed, weights_of
from tokcheck.readers.text import PYTHON_ONLY_JSON, read_json_object
from tokcheck.sources.local import FileBlob

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
MLX_WEIGHTS = "adapters.safetensors"
PICKLED_WEIGHTS = "adapter_model.bin"
_WHOLE_WEIGHTS = re.compile(r"model.*\.safetensors|pytorch_model.*\.bin")
_NETWORK_FILES = (names.CONFIG, names.GENERATION_CONFIG, *names.PROCESSOR_CONFIGS)


def is_adapter_folder(folder: Folder) -> bool:
    """A merged model that was saved over its adapter is a model, and so is one beside a stray adapter_config.json."""
    has_weights = ADAPTER_WEIGHTS in folder.files or PICKLED_WEIGHTS in folder.files
    is_marked = has_weights or (ADAPTER_CONFIG in folder.files and names.CONFIG not in folder.files)
    return is_marked and not any(map(_WHOLE_WEIGHTS.fullmatch, folder.files))


def is_lora_gguf(artifact: Artifact) -> bool:
    if artifact.format is not Format.GGUF or artifact.logged:
        return False
    header: Header = artifact.content
    return bool(header.value("general.type", str) == "adapter" and header.value("adapter.type", str) == "lora")


def holds_lora(path: str) -> bool:
    try:
        return is_lora_gguf(Artifact(path, Format.GGUF, read_header(FileBlob(path))))
    except ReadError:
        return False


def read_adapter_folder(folder: Folder) -> Artifact:
    """The adapter without its base. It has no parts if the folder holds no tokenizer."""
    has_tokenizer = names.holds_tokenizer(folder)
    try:
        config = read_json_object(folder.open(ADAPTER_CONFIG))
        encoding = None if config.quirk == PYTHON_ONLY_JSON else config.quirk
        adapter = Adapter(config.value, has_tokenizer, config_encoding=encoding)
    except ReadError as error:
        adapter = Adapter({}, has_tokenizer, config_error=error.cause)
    artifact = names.read_folder(folder) if has_tokenizer else names.read_side_files(folder)
    return replace(artifact, adapter=adapter)


def with_base(artifact: Artifact, base: Artifact) -> Artifact:
    """A folder without a tokenizer is used with its base's, and so takes those files."""
    assert artifact.adapter is not None
    joined = replace(artifact, adapter=replace(artifact.adapter, base=base))
    if artifact.parts or artifact.format is not Format.FOLDER or base.format is not Format.FOLDER:
        return joined
    documents = {name: value for name, value in base.documents.items() if name not in _NETWORK_FILES}
    own = {name: value for name, value in artifact.documents.items() if name in _NETWORK_FILES}
    return replace(joined, parts=base.parts, documents=documents | own)


def weights_file(folder: Artifact) -> str:
    return MLX_WEIGHTS if folder.adapter and folder.adapter.is_mlx else ADAPTER_WEIGHTS


@memoized
def saved_tensors(folder: Artifact) -> dict[str, Tensor] | ReadError:
    file = weights_file(folder)
    if not isinstance(folder.source, Folder) or file not in folder.source.files:
        return MissingFileError(file, "no such file")
    try:
        return renamed(read_tensors(folder.source.open(file), file), folder.renamed_tensors)
    except ReadError as error:
        return error


def is_pickled(artifact: Artifact) -> bool:
    files = artifact.source.files if isinstance(artifact.source, Folder) else {}
    return PICKLED_WEIGHTS in files and ADAPTER_WEIGHTS not in files


def safetensors_of(folder: Artifact) -> list[Tensor]:
    """Those of an adapter or of a whole model."""
    if folder.adapter is None:
        return list(weights_of(folder).find(bool))
    return [] if isinstance(saved := saved_tensors(folder), ReadError) else list(saved.values())


def side_files_of(folder: Artifact) -> dict[str, Any]:
    """A folder's documents, with its adapter's config if it has one."""
    config = folder.adapter.config if folder.adapter else None
    return {**folder.documents, **({ADAPTER_CONFIG: config} if config else {})}


def quirks_of(artifact: Artifact) -> dict[str, str]:
    """The same for the ways in which its files depart from plain UTF-8."""
    encoding = artifact.adapter.config_encoding if artifact.adapter else None
    return {**artifact.quirks, **({ADAPTER_CONFIG: encoding} if encoding else {})}
