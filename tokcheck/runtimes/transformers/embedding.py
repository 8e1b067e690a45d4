"""How many rows the embedding of a folder's model has: by its tensor, or by what its class builds."""

from __future__ import annotations

from dataclasses import replace

from tokcheck.knowledge.networks import TextEmbedding
from tokcheck.model.artifact import Artifact
from tokcheck.model.setting import Location, Setting
from tokcheck.readers.folder import CONFIG
from tokcheck.readers.safetensors import weights_of
from tokcheck.runtimes.transformers.config import Section, declared_size, kind_of
from tokcheck.runtimes.transformers.tensors import embedding_tensor


def embedding_rows(folder: Artifact) -> Setting[int] | None:
    if (tensor := embedding_tensor(folder)) is None:
        return configured_rows(folder)
    # Idefics keeps the rows of its added tokens in a second table inside the first.
    module = tensor.name.removesuffix("weight")
    inner = weights_of(folder).find(lambda name: name.startswith(module) and name.endswith("embedding.weight"))
    rows = tensor.shape[0] + sum(it.shape[0] for it in inner if it.name != tensor.name and len(it.shape) == 2)
    return Setting(rows, Location(tensor.name, tensor.file))


def configured_rows(folder: Artifact) -> Setting[int] | None:
    """The rows that config.json asks for. Their origin is `name` if only the name `vocab_size` suggests them."""
    kind = kind_of(folder)
    if kind and kind.is_built and kind.embedding is None:
        return None
    if kind and kind.embedding and (rows := _rows_built(folder, kind.embedding)):
        return rows
    declared = declared_size(folder)
    return declared and replace(declared, origin="name")


def _rows_built(folder: Artifact, embedding: TextEmbedding) -> Setting[int] | None:
    main, *others = embedding.keys
    size = size_at(folder, main)
    if embedding.reads_flat_key and main.partition(".")[0] not in folder.document(CONFIG):
        size = size_at(folder, main.rpartition(".")[2])
    if size is None:
        return None
    added = sum(found.value for path in others if (found := size_at(folder, path)))
    return replace(size, value=size.value + added + embedding.extra)


def size_at(folder: Artifact, path: str) -> Setting[int] | None:
    *sections, key = path.split(".")
    found = Section(folder.document(CONFIG)).child(*sections).get(key)
    return found if found and type(found.value) is int and found.value >= 0 else None
