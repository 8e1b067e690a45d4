"""Finds tensors by their part in the model, whatever a format calls them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from tokcheck.model.errors import UnsupportedError
from tokcheck.runtimes.network.decoding import gguf_module
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.runtime import Model

EMBEDDING = "token_embd.weight"
_LAYER = re.compile(r"(?<=\.)\d{1,6}(?=\.)")
_OUTPUT = re.compile(r"(?:language_model\.)?(?:lm_head|output|(?:model\.)?embed_out)\.\w+")
# These follow from the settings, and some releases of transformers save them. Rope's factors have rules of their own.
_NO_WEIGHT = re.compile(
    r"rope_(freqs|factors_\w+)\.weight|(.*\.)?(inv_freq|position_ids|num_batches_tracked)"
    r"|.*\.(attn|attention)\.(masked_)?bias"
)


def weights_in(tensors: Mapping[str, StoredTensor]) -> list[StoredTensor]:
    return [it for name, it in tensors.items() if it.size and not _NO_WEIGHT.fullmatch(name)]


def layer_of(name: str) -> int | None:
    found = _LAYER.search(name)
    return int(found[0]) if found else None


def embedding_of(model: Model) -> StoredTensor | None:
    name = model.network.embedding_name() if model.tensors else None
    return _matrix(model.tensors.get(name or EMBEDDING))


def output_names(model: Model) -> list[str]:
    """Some quantizers store the output matrix in several parts."""
    return [name for name in model.tensors if _OUTPUT.fullmatch(name)]


def output_of(model: Model) -> StoredTensor | None:
    return next((_matrix(model.tensors[name]) for name in output_names(model) if name.endswith(".weight")), None)


def _matrix(tensor: StoredTensor | None) -> StoredTensor | None:
    return tensor if tensor and len(tensor.shape) == 2 and all(tensor.shape) else None


def gguf_name(name: str, architecture: str) -> str | None:
    in_first_layer = _LAYER.sub("0", name.replace("language_model.", ""), 1)
    known = _first_layer_names(architecture).get_name(in_first_layer, try_suffixes=(".weight", ".bias"))
    return _LAYER.sub(str(layer_of(name)), known, 1) if known else None


@cache
def _first_layer_names(architecture: str) -> Any:
    for known, name in gguf_module("constants").MODEL_ARCH_NAMES.items():
        if name == architecture:
            return gguf_module("tensor_mapping").get_tensor_name_map(known, 1)
    raise UnsupportedError(f"the installed gguf package does not know the tensor names of {architecture}")
