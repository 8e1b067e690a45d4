"""What transformers, llama.cpp and its converter know of each kind of network.

The tables are written by generate_config_defaults.py, generate_config_models.py and generate_gguf_networks.py in
scripts/. Each line is a name, a tab and a JSON object, so that only the rows in use are parsed. The row `*` holds
what the others share.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple


class ConfigClass(NamedTuple):
    """The class with which transformers 5 reads a config.json of one `model_type`."""

    defaults: Mapping[str, Any] = {}
    derived: Sequence[str] = ()  # keys whose default is computed from other keys
    aliases: Mapping[str, str] = {}  # other spellings of its keys
    nested: Mapping[str, str] = {}  # the model types of the configs inside it
    also_read: Sequence[str] = ()  # keys that the model's code reads and the class does not declare


class TextEmbedding(NamedTuple):
    """The table in which a model looks up the tokenizer's ids. Its rows are the sum of `keys`, plus `extra`."""

    module: str  # the last part of its name
    keys: Sequence[str]  # paths in config.json, the main one first
    extra: int
    reads_flat_key: bool  # whether the main key may also be at the top level, as older releases saved it


class ModelKind(NamedTuple):
    """What transformers 5 builds for one `model_type`."""

    classes: Sequence[str] = ()
    writing_text: Sequence[str] = ()
    writing_sound: Sequence[str] = ()
    integer_keys: Sequence[str] = ()  # the sizes and ids that its config refuses as anything but integers
    is_built: bool = False  # whether a class could be built from the defaults, so that `embedding` is known
    embedding: TextEmbedding | None = None


class LoadedArchitecture(NamedTuple):
    """What llama.cpp loads for one architecture. Keys lack its name, and tensors have `%d` for their layer."""

    reads: Mapping[str, Any]  # each with its default, or None if that is computed
    required_keys: Sequence[str]
    places: Sequence[str]  # the tensors that it may have, without `.weight` or `.bias`
    required_tensors: Sequence[str]
    sizes: Mapping[str, Sequence[str]]  # for each dimension of a weight: "n_embd", "n_expert" or ""


class CopiedKey(NamedTuple):
    sources: Sequence[str]  # keys of config.json, of which the first that is there counts
    is_unconditional: bool


class Conversion(NamedTuple):
    architecture: str
    copies: Mapping[str, CopiedKey]  # by GGUF key
    is_causal: bool | None  # None if the converter decides by more than `is_causal` in config.json


@cache
def _table(file: str) -> dict[str, str]:
    lines = Path(__file__).with_name(file).read_text("utf-8").splitlines()
    return {name: row for name, _, row in (line.partition("\t") for line in lines)}


@lru_cache(maxsize=512)
def _row(file: str, name: str) -> Any:
    return json.loads(_table(file).get(name, "null"))


def named_row(file: str, name: object) -> Any:
    return _row(file, name) if isinstance(name, str) and name != "*" else None


def row_names(file: str) -> Iterable[str]:
    return _table(file)


def shared_row(file: str) -> Any:
    return _row(file, "*")


def config_class(model_type: object) -> ConfigClass | None:
    row = named_row("config_defaults.tsv", model_type)
    return ConfigClass(**row) if row else None


def model_kind(model_type: object) -> ModelKind | None:
    row = named_row("config_models.tsv", model_type)
    if row is None:
        return None
    embedding = TextEmbedding(**row["embedding"]) if "embedding" in row else None
    return ModelKind(**row | {"embedding": embedding})


def network(architecture: object) -> LoadedArchitecture | None:
    if not (row := named_row("gguf_networks.tsv", architecture)):
        return None
    common = shared_row("gguf_networks.tsv")
    reads, required = common["reads"] | row["reads"], common["required_keys"] + row["required_keys"]
    return LoadedArchitecture(**row | {"reads": reads, "required_keys": required})


def conversion(model_class: object) -> Conversion | None:
    """`model_class` is a name from `architectures` in config.json."""
    if not (row := named_row("gguf_conversions.tsv", model_class)):
        return None
    copies = shared_row("gguf_conversions.tsv")["copies"] | row["copies"]
    return Conversion(row["architecture"], {key: CopiedKey(*it) for key, it in copies.items() if it}, row["is_causal"])
