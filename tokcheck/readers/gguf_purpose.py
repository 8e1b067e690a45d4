"""Recognises accessories: GGUF files such as projectors, adapters and drafts, which are not checked as models."""

from __future__ import annotations

import re

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError
from tokcheck.model.gguf import TOKENS_KEY, Header
from tokcheck.model.setting import Location, Setting
from tokcheck.readers.gguf_header import read_header
from tokcheck.readers.gguf_shards import shard_count, shards_of
from tokcheck.sources.gguf_names import draft_prefix

_BY_TYPE = {"adapter": "an adapter", "mmproj": "a projector", "clip-vision": "a projector", "imatrix": "an imatrix"}
_BY_ARCHITECTURE = {"clip": "a projector", "controlvector": "a control vector"}
_DRAFT = "a speculative draft"
# DSpark drafts have the architecture `dflash` too.
_DRAFT_ARCHITECTURES = ("dflash", "eagle3", "gemma4-assistant")
_PROJECTOR_NAME = re.compile(r"(?i)(mmproj|projector|vision).*\.gguf$")
_LAYER = re.compile(r"blk\.(\d{1,9})\.")


def accessory_kind(artifact: Artifact) -> str | None:
    """None for a LoRA that is being checked as an adapter, with its base."""
    if artifact.format is not Format.GGUF or artifact.adapter:
        return None
    value = artifact.content.value
    if kind := _BY_TYPE.get(value("general.type", str)) or _BY_ARCHITECTURE.get(value("general.architecture", str)):
        return kind
    if _is_embedding_table(artifact.content):
        return "a per-layer embedding table"
    return _DRAFT if _is_draft(artifact) else None


def is_projector(artifact: Artifact) -> bool:
    return accessory_kind(artifact) == _BY_TYPE["mmproj"]


def projector_width(projector: Artifact) -> Setting[int] | None:
    """The width of the text model that it was made for. Older files use this key for a width of the tower's own."""
    header: Header = projector.content
    keys = [f"clip.{sense}.projection_dim" for sense in ("vision", "audio")]
    key = next((key for key in keys if header.value(key, int)), None)
    return Setting(header.value(key), Location(key)) if key and header.value("general.type") == "mmproj" else None


def has_projector(model: Artifact) -> bool | None:
    """Whether a tower for pictures is in the file, in its Modelfile or beside it. None if that cannot be told."""
    header, source = model.content, model.source
    if any(tensor.name.startswith("v.") for tensor in header.tensors):  # Ollama keeps both in one file
        return True
    if model.modelfile:
        return model.modelfile.last("FROM") is not None
    if not isinstance(source, Blob) or model.logged or (names := source.neighbours()) is None:
        return None
    projectors = [name for name in names if _PROJECTOR_NAME.search(name)]
    if source.is_remote:
        return bool(projectors)
    width = header.value(f"{header.value('general.architecture', str)}.embedding_length")
    if any(_sees_for(source.sibling(name), width) for name in projectors):
        return True
    return None if shard_count(header) > 1 else False  # a split quant has a folder to itself


def _sees_for(blob: Blob | None, width: int | None) -> bool:
    """A folder may hold several models, so a projector must fit to count."""
    try:
        projector = Artifact(blob.name, Format.GGUF, read_header(blob), source=blob) if blob else None
    except ReadError:
        return False
    if projector is None or not projector.content.value("clip.has_vision_encoder"):
        return False
    return (written := projector_width(projector)) is None or written.value == width


def reason_to_skip(artifact: Artifact) -> str | None:
    kind = accessory_kind(artifact)
    if kind == _DRAFT:
        return f"it is {kind}, which has its own layers and settings and runs only beside its model"
    return kind and f"it is {kind}, which has no tokenizer"


def holds_accessory(blob: Blob) -> bool:
    """False for an unreadable file: it may be the model, and its error is reported when it is checked."""
    try:
        return accessory_kind(Artifact(blob.name, Format.GGUF, read_header(blob), source=blob)) is not None
    except ReadError:
        return False


def _is_embedding_table(header: Header) -> bool:
    """What the converter's `--ple-only` writes."""
    is_alone = shard_count(header) == 1 and TOKENS_KEY not in header.metadata
    return is_alone and [tensor.name for tensor in header.tensors] == ["per_layer_token_embd.weight"]


def _is_draft(artifact: Artifact) -> bool:
    header: Header = artifact.content
    architecture = header.value("general.architecture", str)
    prefix = draft_prefix(artifact.path)
    if architecture in _DRAFT_ARCHITECTURES or prefix not in (None, "mtp"):
        return True
    # The converter's `--mtp` file declares the whole model, and holds only the last layers, which predict ahead.
    predicting = header.value(f"{architecture}.nextn_predict_layers", int) or 0
    if not predicting and not prefix:
        return False
    main_layers = (header.value(f"{architecture}.block_count", int) or 0) - predicting
    shards = shards_of(artifact)
    names = (tensor.name for shard in shards.found for tensor in shard.header.tensors)
    layers = {int(found[1]) for name in names if (found := _LAYER.match(name))}
    if any(layer < main_layers for layer in layers):
        return False
    return bool(prefix) or (main_layers > 0 and bool(layers) and shards.is_complete)
