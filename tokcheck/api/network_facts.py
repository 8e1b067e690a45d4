"""What `tokcheck show` says about a model's network."""

from __future__ import annotations

from collections import Counter
from math import prod
from typing import Any

from tokcheck.model.artifact import Format
from tokcheck.model.setting import Setting
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.network.config import NO_SCALING
from tokcheck.runtimes.network.decoding import gguf_module
from tokcheck.runtimes.runtime import Model

_QUANTIZERS_OWN = (".scales", ".biases", ".qzeros", ".g_idx")


def network_facts(model: Model) -> dict[str, Any] | None:
    """None for a file that says nothing about a network. A value is None where the file does not state it."""
    if (config := model.config) is None:
        return None
    rope = config.rope
    tensors = [it for it in model.tensors.values() if not it.name.endswith(_QUANTIZERS_OWN)]
    types = Counter[str]()
    for tensor in tensors:
        types[_type_name(tensor.type_name)] += prod(tensor.shape)
    # Some quantizers pack several weights into one stored value.
    is_countable = types and all(
        it.decode or len(it.shape) < 2 or model.artifact.format is Format.GGUF for it in tensors
    )
    return {
        "architecture": _value(config.model_type or config.architecture),
        "layers": _value(config.layers),
        "hidden_size": _value(config.hidden),
        "parameters": sum(types.values()) if is_countable else None,
        "bytes": sum(it.row_bytes * it.row_count for it in model.tensors.values()) or None,
        "quantization": _quantization(model),
        "tensor_types": dict(types.most_common()),
        "context": _value(config.context),
        "rope": {
            "theta": _value(rope.theta),
            "scaling": _scaling(model) if rope.kind in (None, NO_SCALING) else rope.kind,
            "factor": _value(rope.factor),
            "original_context": _value(rope.original_context),
        },
    }


def _value(found: Setting[Any] | None) -> Any:
    return found.value if found else None


def _type_name(stored: str) -> str:
    """A GGUF's quantized types are known by number until the `gguf` package is needed."""
    if not stored.startswith("ggml "):
        return stored
    known = gguf_module("constants").GGMLQuantizationType
    return next((it.name for it in known if stored == f"ggml {it.value}"), stored)


def _scaling(model: Model) -> str | None:
    """A GGUF keeps two kinds of scaling as tensors."""
    kinds = {"rope_factors_long.weight": "longrope", "rope_freqs.weight": "llama3"}
    return next((kind for name, kind in kinds.items() if name in model.tensors), None)


def _quantization(model: Model) -> str | None:
    if model.artifact.format is Format.GGUF:
        number = model.artifact.content.value("general.file_type", int) if model.tensors else None
        known = gguf_module("constants").LlamaFileType if number is not None else ()
        return next((str(it.name).partition("_")[2] for it in known if it.value == number and "_" in it.name), None)
    config = model.artifact.document(CONFIG)
    if not isinstance(stated := config.get("quantization") or config.get("quantization_config"), dict):
        return None
    method = stated.get("quant_method") or (model.config and model.config.flavour)
    return f"{method} at {stated['bits']} bits" if "bits" in stated else str(method)
