"""Builds a tiny model of any class of transformers, and hands it to llama.cpp's converter, mlx-lm or transformers.

The generator of tensor recipes and the conformance tests both use this, with different sizes.
"""

import itertools
import json
import logging
import re
import shutil
import sys
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

FIXTURE = Path(__file__).resolve().parent.parent / "fixtures" / "spm"
LAYERS, TOKENS = 4, 704
MOST_VALUES = 1 << 21


class Sizes(NamedTuple):
    """No two stand in the same ratio in every build, so a number in a tensor's layout shows where it is from."""

    heads: int
    kv_heads: int
    head: int
    feed_forward: int
    experts: int
    expert_width: int
    rank: int  # of a low-rank projection
    rotated: int  # the part of a head that is rotated, where the config states it apart
    value_head: int
    state: int
    hidden: int  # unless the class needs it to be the heads' total
    linear_heads: tuple[int, int]  # of keys and of values, in linear attention
    kernel: int  # of a convolution over tokens or pixels


class UnbuiltError(Exception):
    """The class cannot be built this small from its default config."""


def _text_sizes(sizes):
    hidden = sizes.hidden
    return {
        r"hidden_size|n_embd|d_model|dim|embedding_size|embedding_dim|output_hidden_size": hidden,
        r"num_hidden_layers|n_layers?|num_layers|num_decoder_layers": LAYERS,
        r"(swa_)?num_attention_heads|n_heads?|num_heads|mamba_n(um)?_heads": sizes.heads,
        r"linear_num_key_heads": sizes.linear_heads[0],
        r"linear_num_value_heads": sizes.linear_heads[1],
        r"(swa_)?num_(global_)?key_value_heads|(num_kv|kv_n)_heads": sizes.kv_heads,
        r"(swa_|global_)?head_dim|d_kv|qk_nope_head_dim|mamba_d_head|mamba_head_dim": sizes.head,
        r"(swa_)?v_head_dim|linear_value_head_dim": sizes.value_head,
        r"qk_rope_head_dim": sizes.rotated,
        r".*(moe|expert)\w*_(intermediate_size|hidden_size)|shared_intermediate_size": sizes.expert_width,
        r"(\w+_)?intermediate_size(_mlp)?|n_inner|d_ff|hidden_dim|ffn_(hidden_size|dim)": sizes.feed_forward,
        r"(moe_)?num_(local_)?experts|n_routed_experts": sizes.experts,
        r"num_experts_per_tok(en)?|moe_(top_?)?k|top_k_experts": 2,
        r"\w*lora_rank|laurel_rank|hidden_size_per_layer_input|moe_latent_size": sizes.rank,
        r"time_step_rank|mamba_dt_rank": sizes.rank,
        r"state_size|ssm_state_size|mamba_d_state|index_head_dim|linear_(key_)?head_dim": sizes.state,
        r"index_n_heads|linear_num_heads|o_groups": sizes.kv_heads,
        r"linear_conv_kernel_dim|conv_kernel|mamba_d_conv": sizes.kernel,
        r"mamba_d_ssm": sizes.heads * sizes.head,
        r"n_groups?|topk_group|mamba_n_groups|mamba_expand|first_k_dense_replace|num_dense_layers": 1,
        r"num_kv_shared_layers|num_nextn_predict_layers|num_mtp_layers|mtp_num_hidden_layers": 0,
        r"(\w+_)?vocab_size(_per_layer_input)?": TOKENS,
        r"max_position_embeddings|n_positions|max_seq_len": 64 + sizes.head,
    }


def _tower_sizes(sizes):
    return {
        r"hidden_size|embed_dim|d_model|vision_output_dim|projector_\w+_dim": sizes.kv_heads * 8,
        r"(out|output|text)_(hidden_size|dim)|output_proj_dims": sizes.hidden,
        r"num_hidden_layers|depth|(encoder|decoder)_layers|num_layers": 2,
        r"num_(attention_|key_value_)?heads|encoder_attention_heads": sizes.kv_heads,
        r"(global_)?head_dim": 8,
        r"\w*intermediate_size|encoder_ffn_dim": sizes.expert_width,
        r"num_position_embeddings|max_source_positions|position_embedding_size": 16,
        r"patch_size": sizes.kernel,
        r"image_size": 4 * sizes.kernel,
        r"\w*vocab_size|num_embeddings": 32,
    }


# Keys that are null by default and must be set, so that every kind of tensor is built.
_SET_IF_NULL = re.compile(r"num_key_value_heads|num_experts|num_local_experts|num_experts_per_tok|\w*intermediate_size")
_TOWER = re.compile(r"vision|visual|audio|speech|vq_|codec|talker|code2wav|encoder_config|tokenizer_config")


_WIDTH = re.compile(r".*(size|dim|channels|filters|width)")


def _shrunk(settings, sizes, table, with_biases):
    layers = next((it for key, it in settings.items() if key in ("num_hidden_layers", "n_layer", "n_layers")), None)
    small = {}
    for key, value in settings.items():
        size = next((size for pattern, size in table.items() if re.fullmatch(pattern, str(key))), None)
        if key == "per_layer_config":
            continue  # it is worked out again from the other keys
        if isinstance(value, dict):
            value = _shrunk(value, sizes, _tower_sizes(sizes) if _TOWER.search(str(key)) else table, with_biases)
        elif isinstance(value, list) and len(value) == layers:
            count = next(size for pattern, size in table.items() if re.fullmatch(pattern, "num_hidden_layers"))
            value = [size] * count if size else _of_every_kind(value, count)
        elif size is not None and (
            (type(value) is int and (value or size < 2 or "expert" in key))
            or (value is None and _SET_IF_NULL.fullmatch(str(key)))
        ):
            value = size
        elif type(value) is int and value >= 256 and _WIDTH.fullmatch(str(key)):
            value = sizes.kv_heads * 8
        elif str(key).endswith("_token_id") and type(value) is int and value >= TOKENS:
            value = 3
        elif re.fullmatch(r"(attention|mlp|qkv|use_qkv)_bias|use_qk_norm", str(key)) and value is False:
            value = with_biases
        small[key] = value
    return small


def _of_every_kind(by_layer, count):
    """A shorter list that starts as this one does, and ends with its rarer kinds of layer."""
    rare = [it for place, it in enumerate(by_layer) if it not in by_layer[:place]][1:count]
    return [*by_layer[:1] * (count - len(rare)), *rare]


def text_section(settings):
    return settings.get("text_config") or settings.get("thinker_config", {}).get("text_config") or settings


_OLD_ROPE_KEYS = ("rope_theta", "partial_rotary_factor")
_ATTENTION_LAST = {"layer_types": ["conv"] * (LAYERS - 1) + ["full_attention"]}


def _also(model_type, sizes):
    """What a default config lacks for a whole model, or for one that the converter takes. Published ones have it."""
    hidden, sections = sizes.hidden, {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 1]}
    gemma4 = {"global_head_dim": sizes.head + 8 * sizes.kv_heads, "enable_moe_block": True, "top_k_experts": 2}
    return {
        "bamba": {"attn_layer_indices": [LAYERS - 1]},
        "chameleon": {"vocabulary_map": {"<image>": 3}},
        "dbrx": {"attn_config": {"kv_n_heads": sizes.kv_heads, "rope_theta": 1e4, "clip_qkv": 8.0}},
        "deepseek_v4": {"num_hash_layers": 1},
        "dots1": {"n_routed_experts": sizes.experts, "n_shared_experts": 1},
        "eurobert": {"classifier_pooling": "mean"},
        "falcon": {"new_decoder_architecture": True},
        "falcon_mamba": {"intermediate_size": 2 * hidden},
        "falcon_h1": {"head_dim": sizes.head},
        "flint": {"no_rope_layer_indices": []},
        "cohere2": {"rotary_pct": 1.0, "hidden_size": sizes.heads * sizes.head},
        "deepseek_v3": {"scoring_func": "sigmoid"},
        "deepseek_v32": {"scoring_func": "sigmoid"},
        "gemma": {"tie_word_embeddings": True},
        "gemma2": {"tie_word_embeddings": True},
        "gemma4_text": gemma4,
        "glm4v_text": {"rope_parameters": sections | {"partial_rotary_factor": 0.5}},
        "glm_ocr_text": {"rope_parameters": sections | {"partial_rotary_factor": 1.0}},
        "gemma4_unified_text": {"global_head_dim": sizes.head + 8 * sizes.kv_heads},
        "gpt2": {"n_ctx": 64},
        "gpt_neox": {"rotary_pct": 0.25},
        "granitemoehybrid": {"layer_types": ["mamba"] * (LAYERS - 1) + ["attention"]},
        "granitemoeshared": {"shared_intermediate_size": sizes.expert_width},
        "hunyuan_v1_dense": {"head_dim": sizes.head},
        "hunyuan_v1_moe": {
            "head_dim": sizes.head,
            "moe_intermediate_size": [sizes.feed_forward] * LAYERS,
            "moe_topk": [2] * LAYERS,
        },
        "hunyuan_vl_text": {"head_dim": sizes.head},
        "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
        "lfm2": _ATTENTION_LAST,
        "lfm2_moe": _ATTENTION_LAST,
        "llama4_text": {"moe_layers": [1, 3], "interleave_moe_layer_step": 2},
        "mamba": {"intermediate_size": 2 * hidden},
        "mamba2": {"num_heads": 2 * sizes.heads},
        "minimax_m2": {"rotary_dim": sizes.head // 2},
        "minimax_m3_vl_text": {"n_shared_experts": 1},
        "nemotron_h": {"mamba_head_dim": sizes.head, "head_dim": sizes.head},
        "phi": {"intermediate_size": 4 * hidden, "num_key_value_heads": sizes.heads},
        "t5": {"decoder_start_token_id": 0},
        "zaya": {"num_experts_per_tok": 1},
    }.get(model_type, {})


class Options(NamedTuple):
    """A model with more tensors shows more, but the converter takes some architectures only without them."""

    has_free_width: bool  # the hidden size is not the heads' total
    has_biases: bool
    is_tied: bool


EVERY_OPTION = [Options(*flags) for flags in itertools.product((True, False), (True, False), (False, True))]


def small_config(model_class, sizes, options):
    kind = model_class.config_class
    defaults = kind().to_dict()
    if not (options.has_free_width and {"head_dim", "d_kv", "v_head_dim"} & text_section(defaults).keys()):
        sizes = sizes._replace(hidden=sizes.heads * sizes.head)
    settings = _shrunk(defaults, sizes, _text_sizes(sizes), options.has_biases)
    text = text_section(settings)
    if "kv_lora_rank" in text:  # latent attention has a key for each head, and rotates only a part of it
        text |= {"num_key_value_heads": sizes.heads}
        for derived in {"qk_head_dim", "head_dim"} & text.keys():
            del text[derived]
    also = _also(text.get("model_type"), sizes)
    for section in (settings, text):
        section["tie_word_embeddings"] = options.is_tied
    text |= also
    return kind.from_dict(settings | {"architectures": [model_class.__name__]}), also


def save_tiny(class_name, sizes, options, folder, fill):
    """Saves the model as transformers does. `fill` takes the tensors' shapes by name, and returns their values."""
    import torch
    import transformers
    from safetensors.torch import load_file, save_file

    try:
        model_class = getattr(transformers, class_name)
        config, also = small_config(model_class, sizes, options)
        with torch.device("meta"):
            model = model_class(config)
        if (count := sum(it.numel() for it in model.state_dict().values())) > MOST_VALUES:
            raise UnbuiltError(f"it still has {count:,} values")
        model.to_empty(device="cpu").float().tie_weights()
        model.save_pretrained(folder)
    except Exception as error:
        raise UnbuiltError(f"{type(error).__name__}: {error}") from error
    # transformers renames some keys that the converter and mlx-lm still read under their old names.
    settings = json.loads((folder / "config.json").read_bytes())
    text = text_section(settings)
    rope = {key: it for key, it in (text.get("rope_parameters") or {}).items() if key in _OLD_ROPE_KEYS}
    text.update(also | rope | text)
    (folder / "config.json").write_text(json.dumps(settings))
    saved = load_file(folder / "model.safetensors")
    values = fill({name: tuple(it.shape) for name, it in saved.items() if it.is_floating_point()})
    tensors = {name: torch.zeros_like(it) for name, it in saved.items()}
    tensors |= {name: torch.from_numpy(it) for name, it in values.items()}
    (folder / "model.safetensors").unlink()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    for file in FIXTURE.glob("tokenizer*"):
        shutil.copyfile(file, folder / file.name)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))
    return values


@cache
def converter_classes(llama_cpp, kind="TEXT"):
    sys.path[:0] = [str(llama_cpp), str(llama_cpp / "gguf-py")]
    import conversion
    import transformers

    conversion.load_all_models()
    transformers.logging.disable_progress_bar()
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    return conversion.ModelBase._model_classes[conversion.ModelType[kind]]


def shared_classes(llama_cpp):
    """The names of the classes that both transformers and the converter have."""
    import transformers

    named = {*converter_classes(llama_cpp), *converter_classes(llama_cpp, "MMPROJ")}
    return sorted(named.intersection(dir(transformers)))


def converter_for(llama_cpp, folder, kind="TEXT", **options):
    """The converter, ready to write float32. Every architecture gets the same small vocabulary."""
    classes = converter_classes(llama_cpp, kind)
    import conversion
    import gguf

    # transformers 5 drops some of the old keys that the converter reads.
    settings = json.loads((folder / "config.json").read_bytes()) | conversion.ModelBase.load_hparams(folder, False)
    name = conversion.base.get_model_architecture(settings, conversion.ModelType[kind])
    # transformers builds no layers for multi-token prediction.
    classes[name].no_mtp = classes[name].supports_mtp_export
    converter = classes[name](
        folder, gguf.LlamaFileType.ALL_F32, folder.with_suffix(".gguf"), eager=True, hparams=settings, **options
    )
    converter = getattr(converter, "impl", converter)  # Mistral 3's class only chooses another
    if kind == "TEXT":
        converter.set_vocab = converter._set_vocab_sentencepiece
    return converter


def as_mlx_stores(class_name, folder):
    """The tensors that mlx-lm keeps when it loads the folder, which are those that it saves."""
    import mlx.core as mx
    import numpy as np
    from mlx.utils import tree_flatten
    from mlx_lm.utils import load_model
    from safetensors.numpy import save_file

    try:
        model, _ = load_model(folder, lazy=True)
    except ValueError:
        # Some makers publish their experts fused, as transformers holds them in memory, and mlx-lm reads only that.
        fused = shutil.copytree(folder, folder.with_name("fused"), dirs_exist_ok=True)
        save_file(as_transformers_loads(class_name, folder), fused / "model.safetensors")
        model, _ = load_model(fused, lazy=True)
    return {name: np.array(it.astype(mx.float32)) for name, it in tree_flatten(model.parameters())}


def as_transformers_loads(class_name, folder):
    import torch
    import transformers

    model = getattr(transformers, class_name).from_pretrained(folder, dtype=torch.float32)
    return {name: it.float().contiguous().numpy() for name, it in model.state_dict().items()}
