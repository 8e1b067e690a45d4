"""The settings in a folder's config.json, and which tool the folder is for."""

from __future__ import annotations

from typing import cast

from tokcheck.model.artifact import Artifact
from tokcheck.readers.folder import CONFIG
from tokcheck.readers.safetensors import weights_of
from tokcheck.runtimes.model_config.architectures import BY_MODEL_TYPE
from tokcheck.runtimes.model_config.folder_rope import rope_of
from tokcheck.runtimes.model_config.numbers import integer, real, share_of, text
from tokcheck.runtimes.model_config.section import Section, text_section
from tokcheck.runtimes.network.config import Flavour, ModelConfig
from tokcheck.runtimes.runtime import Setting

_EPSILON_KEYS = ("rms_norm_eps", "norm_eps", "layer_norm_eps", "layer_norm_epsilon", "norm_epsilon")
# Their classes have a head size of their own, whatever the width and the head count are.
_FIXED_HEAD_SIZE = ("gemma", "qwen3", "glm4", "ernie4_5")


def folder_config(folder: Artifact) -> ModelConfig | None:
    root, section = Section(folder.document(CONFIG)), text_section(folder)
    if not root.values:
        return None
    model_type = text(section.get("model_type") or root.get("model_type"))
    known = BY_MODEL_TYPE.get(model_type.value) if model_type else None
    hidden = integer(section.get("hidden_size", "n_embd", "d_model"))
    heads = integer(section.get("num_attention_heads", "n_head"))
    head_size = integer(section.get("head_dim"))
    if head_size is None and known and not known.name.startswith(_FIXED_HEAD_SIZE):
        head_size = share_of(hidden, heads, section.locate("head_dim"))
    tied = section.get("tie_word_embeddings") or root.get("tie_word_embeddings")
    return ModelConfig(
        flavour=_flavour(folder, root),
        architecture=Setting(known.name, model_type.location) if known and model_type else None,
        model_type=model_type,
        layers=integer(section.get("num_hidden_layers", "n_layer")),
        hidden=hidden,
        feed_forward=integer(section.get("intermediate_size")),
        heads=heads,
        kv_heads=integer(section.get("num_key_value_heads")),
        head_size=head_size,
        epsilon=real(section.get(*_EPSILON_KEYS)),
        context=integer(section.get("max_position_embeddings", "n_positions")),
        sliding_window=_sliding_window(section),
        tied=tied if tied and isinstance(tied.value, bool) else None,
        rope=rope_of(section, head_size, known),
        tool_version=text(root.child("quantization_config").get("version")),
    )


def _sliding_window(section: Section) -> Setting[int] | None:
    if section.values.get("use_sliding_window") is False:
        return Setting(0, section.locate("use_sliding_window"))
    if section.values.get("sliding_window_pattern") == 1:
        return Setting(0, section.locate("sliding_window_pattern"))
    if section.values.get("sliding_window", 0) is None:
        return Setting(0, section.locate("sliding_window"))
    return integer(section.get("sliding_window"))


def _flavour(folder: Artifact, root: Section) -> Flavour:
    method = root.child("quantization_config").values.get("quant_method")
    if method in ("exl2", "exl3"):
        return cast(Flavour, method)
    if "group_size" in root.child("quantization").values:
        return "mlx"
    weights = weights_of(folder)
    if weights.is_exl2:
        return "exl2"
    return "mlx" if weights.saved_by == "mlx" else "transformers"
