"""Holds the names and shapes in a folder's safetensors files to its config.json."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from tokcheck.compare import needs
from tokcheck.compare.needs import Sides, Unmet
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.architecture.settings import config_of
from tokcheck.compare.rules.weights.inventory import WrongSize, has_layers, missing_fault, sample, size_fault
from tokcheck.knowledge.networks import config_class
from tokcheck.model.display import count, quote
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Location
from tokcheck.readers.folder import CONFIG
from tokcheck.readers.safetensors import weights_of
from tokcheck.runtimes.network.decoding import gguf_module
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.config import text_section
from tokcheck.runtimes.transformers.effective_config import effective_config

_WRAPPER = re.compile(
    r"^(?:module|_forward_module|base_model\.model)\.|\b(?:_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
)
_UNMERGED = re.compile(r"\b(?:base_layer|lora_[AB])\.")
_PREFIXED = re.compile(r"(.+\.)model\.embed_tokens\.weight")
_IN_STACK = re.compile(r"(.*?\.)(\d{1,6})\.(.+)")
_TEXT_STACK = re.compile(
    r"(?:model\.|language_model\.){0,2}layers\.|(?:transformer\.)?h\.|gpt_neox\.layers\.|(?:\w*bert\w*\.)?encoder\.layer\."
)
_EXPERT = re.compile(r"(.*\.experts)\.(\d{1,6})\..+")
_EXPERT_KEYS = ("num_local_experts", "num_experts", "n_routed_experts")
_HEAD = re.compile(r"head|output|embed_out|predictions|decoder")
# The parts that a layer cannot do without if the layers beside it have them, by the `gguf` package's names.
_ESSENTIAL = re.compile(
    r"ATTN_(Q|K|V|QKV|OUT|NORM|[QK]_NORM|POST_NORM|OUT_NORM)|FFN_(UP|DOWN|GATE|GATE_INP|\w*NORM)|LAYER_OUT_NORM"
)
# With one of these settings, some layers rightly lack parts that others have.
_UNEVEN = re.compile(r"num_kv_shared_layers|attention_k_eq_v|use_cla|block_configs|cross_attention_layers|hybrid_\w+")
# With one of these, the declared number of layers counts passes or sublayers, and not the stored layers.
_REUSES_LAYERS = re.compile(r"^num_layers$|loop|recur|cycles")
# Which dimension of a weight is the hidden size.
_HIDDEN_AT = {
    **dict.fromkeys(("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.up_proj", "mlp.gate_proj"), 1),
    **dict.fromkeys(("self_attn.o_proj", "mlp.down_proj", "input_layernorm", "post_attention_layernorm"), 0),
}
_PACKED = re.compile(r".*\.(qweight|qzeros|q_weight|trellis|weight_packed|weight_scale_inv|SCB|absmax|quant_state\..+)")


def _own_code(sides: Sides) -> Unmet | None:
    """Only the classes of transformers are known to load what these laws expect."""
    for name, model in sides.items():
        config = model.artifact.document(CONFIG)
        if config_class(config.get("model_type")) is None or (
            "auto_map" in config and not config_of(model).architecture
        ):
            return Unmet(f"{name} is loaded by code that tokcheck does not know")
    return None


def _readable_weights(sides: Sides) -> Unmet | None:
    is_damaged = any(weights_of(model.artifact).unreadable for model in sides.values())
    return Unmet("a file of the weights cannot be read") if is_damaged else None


_NEEDS = [needs.FOLDER, needs.SETTINGS, has_layers, _readable_weights, _own_code]


def _settings(model: Model) -> Mapping[str, Any]:
    return effective_config(text_section(model.artifact).values)


def _is_plain_decoder(model: Model) -> bool:
    config = model.artifact.document(CONFIG)
    classes = config.get("architectures")
    is_decoder = isinstance(classes, list) and any(
        str(name).endswith(("ForCausalLM", "LMHeadModel")) for name in classes
    )
    return is_decoder and not text_section(model.artifact).path


def _wrapped(model: Model) -> tuple[str, list[str]] | None:
    """The part of a name that the loader does not expect, and the tensors that have it."""
    patterns = [_WRAPPER, *([] if _own_code({"": model}) else [_UNMERGED])]
    if config_of(model).architecture and _is_plain_decoder(model) and "model.embed_tokens.weight" not in model.tensors:
        prefixes = {found[1] for name in model.tensors if (found := _PREFIXED.fullmatch(name))} - {"language_model."}
        patterns += [re.compile(f"^{re.escape(prefix)}") for prefix in sorted(prefixes)[:1]]
    for pattern in patterns:
        if matches := [found for name in model.tensors if (found := pattern.search(name))]:
            return matches[0][0], [found.string for found in matches]
    return None


@rule(
    Stage.WEIGHTS, reads=["tensors"], effect="loads", fix="sometimes", needs=[needs.FOLDER, needs.SETTINGS, has_layers]
)
def tensor_names_wrapped(model: Model) -> Iterator[Fault]:
    """The tensors were saved from a wrapped model, so their names have a part that the loader does not expect.

    Harm: transformers finds none of them and starts from random weights, with only a warning. Converters stop.
    Example: `_orig_mod.` from `torch.compile`, `module.` from DDP, or `base_layer` from a LoRA that was not merged.
    Fix: take the wrapper out of the names, in a copy (safe for the wrappers of torch and PEFT, and otherwise unsafe).
    A LoRA must be merged, and saved again.
    """
    if found := _wrapped(model):
        part, names = found
        kind = "prefix" if names[0].startswith(part) else "part"
        is_lora = any(map(_UNMERGED.search, model.tensors))
        yield Fault(
            f"the loader will not find {count(names, 'tensor')}, whose names have the extra {kind} {quote(part)}",
            model.tensors[names[0]].location,
            help="call `merge_and_unload()` and save again" if is_lora else f"remove {quote(part)} from the names",
            notes=[f"such as {sample(names[:1])}"],
            evidence={"part": part, "count": len(names)},
            subjects=["tensor names"],
            edits=[] if is_lora else [_unwrapping(model, part)],
        )


def _unwrapping(model: Model, part: str) -> Edit:
    """Wrappers may be nested, as those of DDP and `torch.compile` often are."""

    def unwrapped(name: str) -> str:
        shorter = _WRAPPER.sub("", name) if _WRAPPER.fullmatch(part) else name.removeprefix(part)
        return unwrapped(shorter) if shorter != name and _WRAPPER.search(shorter) else shorter

    names = {name: new for name in model.tensors if (new := unwrapped(name)) != name}
    return Edit("tensor names", names, safe=bool(_WRAPPER.fullmatch(part)))


def _stacks(model: Model) -> dict[str, dict[int, set[str]]]:
    """For each list of layers, the modules of each layer. A bias counts as a part of its own."""
    stacks: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name in model.tensors:
        if found := _IN_STACK.fullmatch(name):
            module, _, last = found[3].rpartition(".")
            is_weight = last in ("weight", "qweight", "q_weight", "trellis", "weight_packed")
            stacks[found[1]][int(found[2])].add(f"{module}.weight" if is_weight else found[3])
    return stacks


@cache
def _essential_parts() -> frozenset[str]:
    names = gguf_module("tensor_mapping").TensorNameMap.block_mappings_cfg
    return frozenset(
        name.partition("{bid}.")[2] for role in names if _ESSENTIAL.fullmatch(role.name) for name in names[role]
    )


def _lost_from_layers(model: Model) -> Iterator[str]:
    if any(_UNEVEN.fullmatch(key) and value for key, value in _settings(model).items()):
        return
    declared, is_known = config_of(model).layers, bool(config_of(model).architecture)
    for stack, layers in _stacks(model).items():
        # A layer past the declared ones predicts further tokens, and has other parts.
        own = {n: parts for n, parts in layers.items() if not declared or n < declared.value}
        kinds = Counter(frozenset(parts) for parts in own.values())
        for layer, parts in own.items() if _TEXT_STACK.fullmatch(stack) and len(kinds) > 1 else ():
            fuller = min((kind for kind in kinds if kind > parts), key=len, default=None)
            lost = sorted(part for part in (fuller or parts) - parts if part.endswith((".weight", ".bias")))
            if layer == 0 and not is_known:
                lost = [part for part in lost if "norm" not in part]  # ModernBERT's embedding is normed already
            blocks = {part.partition(".")[0] for part in parts}
            # A hybrid's layer may lack a whole block, such as its attention, but not one matrix of it.
            if kinds[frozenset(parts)] == 1 and all(
                it.count(".") == 1 or it.partition(".")[0] in blocks for it in lost
            ):
                yield from (f"{stack}{layer}.{it}" for it in lost if it.rpartition(".")[0] in _essential_parts())


def _lost_around_layers(model: Model) -> Iterator[str]:
    if not _is_plain_decoder(model):
        return
    outer = [name for name in model.tensors if not _IN_STACK.fullmatch(name)]
    settings, has_head = _settings(model), any(map(_HEAD.search, outer))
    is_tied = settings.get("tie_word_embeddings") is not False
    if not any(re.search("emb|wte|shared", name) for name in model.tensors) and not (is_tied and has_head):
        yield "model.embed_tokens.weight" if "model.layers." in _stacks(model) else "token embedding"
    if "model.layers.0.input_layernorm.weight" in model.tensors and not any(re.search("norm|ln_f", it) for it in outer):
        yield "model.norm.weight"
    if not is_tied and not has_head:
        yield "lm_head.weight"


@rule(Stage.WEIGHTS, reads=["tensors"], effect="loads", needs=_NEEDS)
def tensor_missing(model: Model) -> Iterator[Fault]:
    """A folder lacks a layer, a tensor that the other layers have, the embedding, the final norm or an untied output.

    Harm: transformers fills the gap with random weights, with only a warning, and the model talks nonsense.
    Example: `tie_word_embeddings: false` over a checkpoint without `lm_head.weight`.
    Fix: save the model again, or correct the setting that calls for the tensor.
    """
    if _wrapped(model):
        return
    effect = "the model will run with random weights"
    if absent := [*_lost_around_layers(model), *_lost_from_layers(model)]:
        yield missing_fault(effect, absent, ["tied"] if absent == ["lm_head.weight"] else [])
    declared = config_of(model).layers
    stacks = {name: layers for name, layers in _stacks(model).items() if _TEXT_STACK.fullmatch(name)}
    is_reused = any(map(_REUSES_LAYERS.search, _settings(model)))
    # layer-count-wrong counts the layers of the architectures that tokcheck knows.
    if declared and len(stacks) == 1 and not config_of(model).architecture and not is_reused:
        ((stack, held),) = stacks.items()
        if lost := [f"{stack}{n}.*" for n in range(min(declared.value, len(held) + 4)) if n not in held]:
            yield missing_fault(effect, lost, ["layers", declared.location.key])


@rule(Stage.WEIGHTS, reads=["tensors"], effect="loads", needs=_NEEDS)
def tensor_size_wrong(model: Model) -> Iterator[Fault]:
    """A folder's tensor, in any layer, does not fit the hidden size, or a layer has another number of experts.

    Harm: the model does not load, or runs with random experts.
    Example: experts pruned from 128 to 96, with `num_experts` left as it was.
    Fix: correct config.json, or save the model again.
    """
    if wrong := [*_wrong_widths(model), *_wrong_experts(model)]:
        yield size_fault(wrong)


def _wrong_widths(model: Model) -> Iterator[WrongSize]:
    if not (hidden := config_of(model).hidden) or not _is_plain_decoder(model):
        return
    layers = config_of(model).layers
    is_packed = "quantization_config" in model.artifact.document(CONFIG)
    for tensor in model.tensors.values():
        found = _IN_STACK.fullmatch(tensor.name)
        if not found or found[1] != "model.layers." or not tensor.decode or (layers and int(found[2]) >= layers.value):
            continue
        place = _HIDDEN_AT.get(found[3].removesuffix(".weight"))
        is_checked = place is not None and place < len(tensor.shape) and not (is_packed and len(tensor.shape) > 1)
        if is_checked and (size := tensor.shape[place or 0]) != hidden.value:
            yield WrongSize(tensor.name, size, hidden.value, hidden.location, "hidden")


def _wrong_experts(model: Model) -> Iterator[WrongSize]:
    declared = text_section(model.artifact).get(*_EXPERT_KEYS)
    if not declared or type(declared.value) is not int:
        return
    held = defaultdict(set)
    for name in model.tensors:
        if (found := _EXPERT.fullmatch(name)) and _TEXT_STACK.match(name):
            held[found[1]].add(found[2])
    sizes = {name: len(experts) for name, experts in held.items()}
    fused = (it for it in model.tensors.values() if it.name.endswith(".experts.down_proj") and len(it.shape) == 3)
    sizes |= {tensor.name: tensor.shape[0] for tensor in fused if _TEXT_STACK.match(tensor.name)}
    yield from (
        WrongSize(name, n, declared.value, declared.location, "experts")
        for name, n in sizes.items()
        if n != declared.value
    )


@rule(
    Stage.WEIGHTS,
    reads=["tensors"],
    effect="loads",
    fix="sometimes",
    needs=[needs.FOLDER, needs.SETTINGS, has_layers, _readable_weights],
)
def quantization_undeclared(model: Model) -> Iterator[Fault]:
    """The tensors are quantized and config.json does not say so, or it says so and they are not.

    Harm: the loader looks for other tensors than the folder has, so it fails or runs with random weights.
    Example: a GPTQ model whose config.json was replaced by its base model's.
    Fix: remove a `quantization_config` that no tensor bears out (safe), or restore the quantizer's.
    """
    config, folder = model.artifact.document(CONFIG), model.artifact.source
    stated = config.get("quantization_config") or text_section(model.artifact).values.get("quantization_config")
    packed = [name for name, it in model.tensors.items() if _PACKED.fullmatch(name) or _is_mlx_scales(model, name)]
    # Older quantizers and NVIDIA's keep their settings in a file of their own.
    has_side_file = any("quant" in file and file.endswith(".json") for file in getattr(folder, "files", ()))
    is_declared = stated or config.get("quantization") or config.get("compression_config") or has_side_file
    location = Location("quantization_config", CONFIG)
    if packed and not is_declared and config_of(model).flavour != "exl2" and not _own_code({"": model}):
        yield Fault(
            f"the model will not load its weights: tensors such as {sample(packed[:1])} are quantized, "
            "and config.json has no `quantization_config`",
            location,
            help="copy the quantization settings from the config.json that the quantizer wrote",
            subjects=["quantization"],
        )
    method = stated.get("quant_method") if isinstance(stated, Mapping) else None
    is_plain = not packed and all(it.decode for it in model.tensors.values())
    if method in ("gptq", "awq") and is_plain and config_of(model).flavour == "transformers":
        message = f"the model will not load its weights: config.json declares {method}, and no tensor is quantized"
        edits = [Edit("key", None, location.edit_key)] if "quantization_config" in config else []
        yield Fault(message, location, help="remove `quantization_config`", subjects=["quantization"], edits=edits)


def _is_mlx_scales(model: Model, name: str) -> bool:
    codes = model.tensors.get(name.removesuffix("scales") + "weight") if name.endswith(".scales") else None
    return codes is not None and codes.type_name == "U32"
