"""What a folder's config.json says: the network's settings, the tool that it is for and the model's purpose."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from tokcheck.knowledge.configs import config_facts
from tokcheck.knowledge.families import BY_MODEL_TYPE, Architecture
from tokcheck.knowledge.networks import ModelKind, model_kind
from tokcheck.model.artifact import Artifact
from tokcheck.model.setting import Location, Setting
from tokcheck.readers.claims import (
    TEXT_CONFIG_PATHS,
    as_meant,
    config_claim,
    id_claims,
    name_claims,
    own_tokenizer_class,
    template_claims,
)
from tokcheck.readers.folder import (
    CONFIG,
    GENERATION_CONFIG,
    MODULES,
    PROMPTS_CONFIG,
    SENTENCE_CONFIG,
    makes_embeddings,
)
from tokcheck.readers.safetensors import weights_of
from tokcheck.runtimes.network.config import (
    NO_SCALING,
    Flavour,
    ModelConfig,
    Rope,
    integer,
    real,
    reals,
    share_of,
    text,
)
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.transformers.classes import default_tokens

_EPSILON_KEYS = ("rms_norm_eps", "norm_eps", "layer_norm_eps", "layer_norm_epsilon", "norm_epsilon")

# sentence-transformers leaves one of these in the config of a cross-encoder.
_CROSS_ENCODER_KEYS = ("sbert_ce_default_activation_function", "sentence_transformers")
_DECODER_CLASS = re.compile(r"ForCausalLM$|LMHeadModel$")
_SPEECH_CLASS = re.compile(r"ASR|Asr|TTS|Tts|Whisper|Speech|Moonshine|ForCTC$|TextToWaveform$")

# These quantize each matrix alone, and leave every other tensor as it was.
_KEEPING_OTHER_TENSORS = ("fp8", "mxfp4", "bitsandbytes")

NESTED = "rope_parameters"
LEGACY = "rope_scaling"
_SYNONYMS = {"su": "longrope", "default": NO_SCALING}


class Section(NamedTuple):
    """An object inside config.json, with the keys that lead to it."""

    values: Mapping[str, Any]
    path: tuple[str, ...] = ()

    def locate(self, key: str) -> Location:
        return Location(".".join((*self.path, key)), CONFIG)

    def get(self, *keys: str) -> Setting[Any] | None:
        """The first of these keys that is not null."""
        key = next((key for key in keys if self.values.get(key) is not None), None)
        return None if key is None else Setting(as_meant(key, self.values[key]), self.locate(key))

    def child(self, *path: str) -> Section:
        """The object nested under these keys. It is empty if there is none."""
        values: Any = self.values
        for key in path:
            values = values[key] if isinstance(values.get(key), Mapping) else {}
        return Section(values, (*self.path, *path))


def text_section(folder: Artifact) -> Section:
    root = Section(folder.document(CONFIG))
    return next((nested for path in TEXT_CONFIG_PATHS if (nested := root.child(*path)).values), root)


def folder_config(folder: Artifact) -> ModelConfig | None:
    root, section = Section(folder.document(CONFIG)), text_section(folder)
    if not root.values:
        return None
    model_type = text(section.get("model_type") or root.get("model_type"))
    known = BY_MODEL_TYPE.get(model_type.value) if model_type else None
    hidden = integer(section.get("hidden_size", "n_embd", "d_model"))
    heads = integer(section.get("num_attention_heads", "n_head"))
    head_size = integer(section.get("head_dim"))
    if head_size is None and known and not known.has_fixed_head_size:
        head_size = share_of(hidden, heads, section.locate("head_dim"))
    tied = section.get("tie_word_embeddings") or root.get("tie_word_embeddings")
    flavour = _flavour(folder, root)
    return ModelConfig(
        flavour=flavour,
        is_calibrated=flavour in ("exl2", "exl3"),
        rescaling=_rescaling(root),
        discards_tied_output=flavour == "mlx",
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


def _rescaling(root: Section) -> str | None:
    method = root.child("quantization_config").values.get("quant_method")
    return None if method is None or method in _KEEPING_OTHER_TENSORS else str(method)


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


def nested_block(section: Section) -> Section:
    """transformers 5's settings for the layers that see the whole context."""
    full = section.child(NESTED, "full_attention")
    return full if full.values else section.child(NESTED)


def scaling_block(section: Section) -> Section:
    """Where a config has both, every version of transformers follows `rope_scaling`."""
    return section.child(LEGACY) if section.child(LEGACY).values else nested_block(section)


def rope_of(section: Section, head_size: Setting[int] | None = None, known: Architecture | None = None) -> Rope:
    block, sliding = scaling_block(section), section.child(NESTED, "sliding_attention")
    share = real(block.get("partial_rotary_factor") or section.get("partial_rotary_factor"))
    if share is None and known and not known.rotates_part:
        share = Setting(1.0, section.locate("partial_rotary_factor"))
    dimensions = None
    if head_size and share and share.value <= 1:
        dimensions = Setting(int(head_size.value * share.value), share.location, "default")
    original = "original_max_position_embeddings"
    return Rope(
        theta=real(block.get("rope_theta") or section.get("rope_theta") or nested_block(section).get("rope_theta")),
        sliding_theta=real(sliding.get("rope_theta") or section.get("rope_local_base_freq")),
        dimensions=dimensions,
        scaling=_scaling(section, block, known),
        factor=real(block.get("factor")),
        original_context=integer(section.get(original) or block.get(original), least=2),
        attention_factor=real(block.get("attention_factor")),
        beta_fast=real(block.get("beta_fast")),
        beta_slow=real(block.get("beta_slow")),
        low_frequency=real(block.get("low_freq_factor")),
        high_frequency=real(block.get("high_freq_factor")),
        long_factors=reals(block.get("long_factor")),
        short_factors=reals(block.get("short_factor")),
    )


def _scaling(section: Section, block: Section, known: Architecture | None) -> Setting[str] | None:
    if name := text(block.get("rope_type", "type")):
        # Early Phi-3 configs call their factor lists `yarn`.
        kind = "longrope" if name.value == "yarn" and "long_factor" in block.values else name.value
        return Setting(_SYNONYMS.get(kind, kind), name.location)
    if block.values:
        return Setting(NO_SCALING, block.locate("rope_type"), "default")
    if LEGACY in section.values:
        return Setting(NO_SCALING, section.locate(LEGACY))
    # Some classes, such as gpt-oss, scale by default. None in our table does.
    return Setting(NO_SCALING, section.locate(LEGACY), "default") if known else None


def declared_size(folder: Artifact) -> Setting[int] | None:
    claim = config_claim(folder, "padded_vocab_size") or config_claim(folder, "vocab_size")
    return Setting(claim.value, claim.location) if claim and type(claim.value) is int and claim.value >= 0 else None


def kind_of(folder: Artifact) -> ModelKind | None:
    return model_kind(folder.document(CONFIG).get("model_type"))


def classes_of(folder: Artifact) -> list[str]:
    listed = folder.document(CONFIG).get("architectures")
    return [str(name) for name in listed] if isinstance(listed, list) else []


def has_classifier_class(folder: Artifact) -> bool:
    return any(name.endswith("ForSequenceClassification") for name in classes_of(folder))


def purpose_by_configs(folder: Artifact) -> Setting[Purpose]:
    config = folder.document(CONFIG)
    if folder.document(PROMPTS_CONFIG).get("model_type") == "CrossEncoder":
        return Setting(Purpose.RERANKER, Location("model_type", PROMPTS_CONFIG))
    if makes_embeddings(folder):
        return Setting(Purpose.EMBEDDING, Location("", MODULES))
    if has_classifier_class(folder) and (key := next((it for it in _CROSS_ENCODER_KEYS if it in config), None)):
        return Setting(Purpose.RERANKER, Location(key, CONFIG))
    if file := next((it for it in (SENTENCE_CONFIG, PROMPTS_CONFIG) if it in folder.documents), None):
        return Setting(Purpose.EMBEDDING, Location("", file))
    return Setting(_purpose_by_class(folder), Location("", CONFIG))


def _purpose_by_class(folder: Artifact) -> Purpose:
    config, classes = folder.document(CONFIG), classes_of(folder)
    kind = kind_of(folder)
    if kind and (known := _purpose_without_text(folder, kind, classes)):
        return known
    if any(map(_SPEECH_CLASS.search, classes)):
        return Purpose.SPEECH if kind or _shows_generation(folder) else Purpose.OTHER
    if config.get("is_encoder_decoder", str(config.get("model_type")) in config_facts()["encoder_decoders"]):
        return Purpose.ENCODER_DECODER
    if config.get("is_causal") is False:
        return Purpose.ENCODER
    if any(map(_DECODER_CLASS.search, classes)):
        return Purpose.DECODER
    if any(name.endswith("ForConditionalGeneration") for name in classes):
        # Vision-language models and T5's relatives share this suffix. Only the former nest a language model.
        return Purpose.DECODER if "text_config" in config else Purpose.UNKNOWN
    if _has_own_generator(config) or (kind and any(name in kind.writing_text for name in classes)):
        return Purpose.UNKNOWN
    if classes:
        return Purpose.ENCODER
    is_foreign = kind is None and "model_type" in config
    return Purpose.OTHER if is_foreign and not _shows_generation(folder) else Purpose.UNKNOWN


def _purpose_without_text(folder: Artifact, kind: ModelKind, classes: list[str]) -> Purpose | None:
    """The purpose of a model whose class is one of transformers' and generates no text. None for any other model."""
    possible = classes or kind.classes
    if not possible or any(name in kind.writing_text or name not in kind.classes for name in possible):
        return None
    if _has_own_generator(folder.document(CONFIG)):
        return None
    takes_no_text = kind.is_built and kind.embedding is None
    return Purpose.OTHER if takes_no_text or any(name in kind.writing_sound for name in possible) else Purpose.ENCODER


def _has_own_generator(config: Mapping[str, Any]) -> bool:
    """A model with code of its own names its classes as it likes, so a plain `...Model` may generate too."""
    own_classes = config.get("auto_map")
    return isinstance(own_classes, dict) and "AutoModelForCausalLM" in own_classes


def _shows_generation(folder: Artifact) -> bool:
    """A model that writes text needs an end to it, so some file of its folder names one or is about generating."""
    if GENERATION_CONFIG in folder.documents or folder.unread or template_claims(folder):
        return True
    if id_claims(folder, "eos") or any(claim.value for claim in name_claims(folder, "eos")):
        return True
    return "eos" in default_tokens(folder) or own_tokenizer_class(folder) is not None
