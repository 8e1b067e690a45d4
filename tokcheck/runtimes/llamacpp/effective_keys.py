"""A GGUF's keys about the network, with llama.cpp's defaults for those that are absent."""

from __future__ import annotations

from typing import Any

from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY
from tokcheck.knowledge.networks import network
from tokcheck.model.gguf import Header
from tokcheck.runtimes.llamacpp.config import DEFAULT_THETA

# The defaults that llama.cpp sets in a way that the generated table does not capture. -1 stands for "not stated".
_DEFAULTS = {
    "rope.freq_base": DEFAULT_THETA,
    "rope.scaling.factor": 1.0,
    "rope.scaling.type": "linear",
    "expert_used_count": 0,
    "pooling_type": 0,
    "decoder_start_token_id": -1,
}


def stated_keys(header: Header) -> dict[str, Any]:
    """The architecture's own keys, without its name before them."""
    prefix = f"{header.value(ARCHITECTURE_KEY)}."
    return {key.removeprefix(prefix): it.value for key, it in header.metadata.items() if key.startswith(prefix)}


def effective_keys(header: Header) -> dict[str, Any]:
    """A key is left absent if llama.cpp requires it, or if we cannot work out its default."""
    stated, known = stated_keys(header), network(header.value(ARCHITECTURE_KEY))
    if known is None:
        return stated
    values = {
        key: _for_all_layers(value) if key.endswith(("_count", "_count_kv", "_length")) else value
        for key, value in stated.items()
    }
    if "rope.scale_linear" in values:
        values.setdefault("rope.scaling.factor", values.pop("rope.scale_linear"))
    defaults = {**known.reads, **_DEFAULTS, **_derived(values)}
    optional = known.reads.keys() - known.required_keys
    values = {key: value for key, value in defaults.items() if key in optional and value is not None} | values
    if values.get("rope.scaling.type") == "none" or values["rope.scaling.factor"] == 0:
        values["rope.scaling.factor"] = 1.0
    if values["rope.scaling.type"] == "none":
        values["rope.scaling.type"] = "linear"
    return values


def _for_all_layers(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value and value.count(value[0]) == len(value) else value


def _derived(values: dict[str, Any]) -> dict[str, Any]:
    hidden, heads = values.get("embedding_length"), values.get("attention.head_count")
    share = hidden // heads if type(hidden) is int and type(heads) is int and heads else None
    return {
        "attention.head_count_kv": heads,
        "attention.key_length": share,
        "attention.value_length": share,
        "rope.dimension_count": values.get("attention.key_length", share),
        "rope.scaling.original_context_length": values.get("context_length"),
    }
