"""A config.json as transformers 5 holds it after loading, so that two spellings of the same settings are equal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tokcheck.knowledge.networks import ConfigClass, config_class
from tokcheck.model.artifact import Artifact
from tokcheck.readers.claims import as_meant
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.network.config import Origin
from tokcheck.runtimes.transformers.config import LEGACY, NESTED, text_section

# Every class has these, and the table of defaults leaves them out.
COMMON_DEFAULTS = {"is_encoder_decoder": False, "is_causal": True}
# The keys in which transformers 4 kept rope settings: their name in `rope_parameters`, and the layers they are for.
OLD_ROPE_KEYS = {
    "rope_theta": ("rope_theta", "full_attention"),
    "rotary_emb_base": ("rope_theta", "full_attention"),
    "global_rope_theta": ("rope_theta", "full_attention"),
    "rope_local_base_freq": ("rope_theta", "sliding_attention"),
    "local_rope_theta": ("rope_theta", "sliding_attention"),
    "partial_rotary_factor": ("partial_rotary_factor", "full_attention"),
    "rotary_pct": ("partial_rotary_factor", "full_attention"),
}
_PATTERN_KEYS = ("sliding_window_pattern", "_sliding_window_pattern", "global_attn_every_n_layers", "full_attn_idxs")
_ROPE_TYPES = {"su": "longrope", "mrope": "default"}
_ACTIVATIONS = {"swish": "silu"}
_MOST_LAYERS = 1024
_DEEPEST = 6


def effective_config(stated: Mapping[str, Any], model_type: object = None, depth: int = 0) -> dict[str, Any]:
    """`model_type` is for a nested config that names none. A default that we cannot work out is left absent."""
    known = config_class(stated.get("model_type") or model_type)
    kind = known or ConfigClass()
    values = {key: as_meant(key, value) for key, value in stated.items() if key not in kind.aliases}
    values |= {kind.aliases[key]: value for key, value in stated.items() if key in kind.aliases}
    if known:
        plain = {key: value for key, value in kind.defaults.items() if key not in kind.derived}
        values = {**COMMON_DEFAULTS, **plain, **values}
        _derive(values, kind)
    _gather_rope(values, kind)
    for key, value in values.items():
        if isinstance(value, Mapping) and (key in kind.nested or "model_type" in value) and depth < _DEEPEST:
            values[key] = effective_config(value, kind.nested.get(key), depth + 1)
        elif isinstance(value, str) and "act" in key:
            values[key] = _ACTIVATIONS.get(value, value)
    return {key: value for key, value in values.items() if value is not None}


def origin_of(folder: Artifact) -> Origin:
    root, section = folder.document(CONFIG), text_section(folder).values
    text = effective_config(section, root.get("model_type"))
    vision = effective_config(root).get("vision_config")
    sizes = {**text, **section}
    sizes |= {f"vision.{key}": it for key, it in vision.items()} if isinstance(vision, Mapping) else {}
    classes = [it.get("architectures") for it in (root, section)]
    names = [*(it[0] for it in classes if isinstance(it, list) and it), root.get("model_type"), text.get("model_type")]
    whole = _by_formula(text) | {key: it for key, it in sizes.items() if type(it) is int and it > 0}
    return Origin(names, whole)


def _derive(values: dict[str, Any], kind: ConfigClass) -> None:
    """Fills in the defaults that follow from other keys, where the class's own defaults follow the same formula."""
    for key, value in _by_formula(values).items():
        is_optional = key in kind.derived or kind.defaults.get(key) is None
        if (
            is_optional
            and values.get(key) is None
            and kind.defaults.get(key) in (None, _by_formula(kind.defaults).get(key))
        ):
            values[key] = value
    if "scale_decoder_outputs" in kind.derived:  # T5's class moves the meaning of the tying flag to this key
        values.setdefault("scale_decoder_outputs", values.get("tie_word_embeddings") is not False)
        values["tie_word_embeddings"] = True
    if values.get("use_sliding_window") is False:
        values["sliding_window"] = values["max_window_layers"] = None
    if values.get("layer_types") is None and (usual := kind.defaults.get("layer_types")):
        values["layer_types"] = _layer_types(values, usual)
    if values.get("layer_types") is not None:
        values.update(dict.fromkeys([*_PATTERN_KEYS, "max_window_layers"]))


def _by_formula(values: Mapping[str, Any]) -> dict[str, int]:
    hidden, heads = values.get("hidden_size"), values.get("num_attention_heads")
    if type(hidden) is not int or type(heads) is not int or heads < 1:
        return {}
    return {"head_dim": hidden // heads, "num_key_value_heads": heads}


def _layer_types(values: Mapping[str, Any], usual: list[str]) -> list[str] | None:
    layers, sliding, full = values.get("num_hidden_layers"), "sliding_attention", "full_attention"
    if type(layers) is not int or layers > _MOST_LAYERS:
        return None
    if values.get("use_sliding_window") is False:
        return [full] * layers
    period = values.get("sliding_window_pattern")
    if type(period) is int and period > 0:
        return [sliding if (layer + 1) % period else full for layer in range(layers)]
    if (
        values.get("use_sliding_window")
        or values.get("global_attn_every_n_layers")
        or not set(usual) <= {sliding, full}
    ):
        return None
    period = next(step for step in range(1, len(usual) + 1) if usual[step:] == usual[:-step])
    return [usual[layer % period] for layer in range(layers)]


def _gather_rope(values: dict[str, Any], kind: ConfigClass) -> None:
    """Moves the rope settings into `rope_parameters`, as version 5 does on loading."""
    usual = _mapping(kind.defaults.get(NESTED))
    old = {OLD_ROPE_KEYS[key]: value for key in OLD_ROPE_KEYS if (value := values.pop(key, None)) is not None}
    legacy, stated = _mapping(values.pop(LEGACY, None)), _mapping(values.pop(NESTED, None))
    by_layer = {name: block for name, block in {**usual, **stated}.items() if isinstance(block, Mapping)}
    if not by_layer:
        if usual or old or legacy or stated:
            values[NESTED] = _rope_block(usual, {name: it for (name, _), it in old.items()}, legacy or stated)
        return
    values[NESTED] = {
        layers: _rope_block(
            _mapping(usual.get(layers)),
            {name: value for (name, meant_for), value in old.items() if meant_for == layers},
            {**_mapping(stated.get(layers)), **(legacy if layers == "full_attention" else {})},
        )
        for layers in by_layer
    }


def _rope_block(usual: Mapping[str, Any], old: Mapping[str, Any], stated: Mapping[str, Any]) -> dict[str, Any]:
    # A stated block replaces the default one, apart from these two numbers.
    kept = {key: value for key, value in usual.items() if not stated or key in ("rope_theta", "partial_rotary_factor")}
    block = {key: value for key, value in {**kept, **old, **stated}.items() if value is not None}
    kind = str(block.get("rope_type", block.get("type", "default")))
    block.pop("type", None)
    if kind == "linear" and block.get("factor") == 1:
        kind = "default"
    if kind == "default":
        block.pop("factor", None)
    return {"partial_rotary_factor": 1.0, **block, "rope_type": _ROPE_TYPES.get(kind, kind)}


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, Mapping) else {}
