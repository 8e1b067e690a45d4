"""Holds a GGUF's list of tensors to what llama.cpp loads for its architecture."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.architecture.labels import SUBJECT
from tokcheck.compare.rules.llamacpp.gguf_fields import network_of
from tokcheck.compare.rules.weights.inventory import WrongSize, has_layers, missing_fault, sample, size_fault
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY
from tokcheck.knowledge.networks import LoadedArchitecture
from tokcheck.model.display import count, quote
from tokcheck.model.setting import Location
from tokcheck.runtimes.llamacpp.effective_keys import effective_keys
from tokcheck.runtimes.network.names import layer_of
from tokcheck.runtimes.runtime import Model

_NEEDS = [needs.GGUF, needs.SETTINGS, needs.TENSOR_LIST, has_layers]
_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")
_SUFFIX = re.compile(r"\.(weight|bias|scale|input_scale)$")
_SEPARATE = ("blk.%d.attn_q", "blk.%d.attn_k", "blk.%d.attn_v")
_SIZE_KEYS = {"n_embd": ("embedding_length", "hidden"), "n_expert": ("expert_count", "experts")}
_KV_HEADS = "attention.head_count_kv"
_MOST_LAYERS = 1024


def _place(name: str) -> str:
    return _NUMBER.sub("%d", _SUFFIX.sub("", name))


def _layer_count(model: Model) -> int | None:
    layers = model.config.layers if model.config else None
    return min(layers.value, _MOST_LAYERS) if layers else None


@rule(Stage.WEIGHTS, reads=["tensors"], effect="loads", needs=_NEEDS)
def gguf_tensor_missing(model: Model) -> Iterator[Fault]:
    """A GGUF lacks a tensor that llama.cpp requires for its architecture and its number of layers.

    Harm: llama.cpp refuses the file with "missing tensor", or aborts on the first prompt.
    Example: a Qwen 3 GGUF without `attn_q_norm`, or a merge that lost `output_norm`.
    Fix: convert again.
    """
    listed = [tensor.name for tensor in model.artifact.content.tensors]
    if len(set(listed)) < len(listed):
        raise UncheckedError("two tensors have the same name, so tokcheck cannot tell which are missing")
    known, layers = network_of(model), range(_layer_count(model) or 0)
    names = [place % layer if "%d" in place else place for place, layer in _required(model, known, layers)]
    if absent := [name for name in dict.fromkeys(f"{it}.weight" for it in names) if name not in model.tensors]:
        held = set(map(layer_of, model.tensors))
        subjects = [SUBJECT, *(["layers"] if not held.issuperset(layers) else [])]
        yield missing_fault("llama.cpp will not run the model", absent, subjects)


def _required(model: Model, known: LoadedArchitecture, layers: range) -> Iterator[tuple[str, int]]:
    for place in known.required_tensors:
        for layer in layers if "%d" in place else (0,):
            if not (place in _SEPARATE and f"blk.{layer}.attn_qkv.weight" in model.tensors):
                yield place, layer
    # llama.cpp picks a layer's feed-forward tensors by its settings, but never runs half of a network.
    for layer in layers:
        for kind in ("", "_exps", "_shexp"):
            up, down, gate = (
                f"blk.{layer}.ffn_{part}{kind}.weight" in model.tensors for part in ("up", "down", "gate")
            )
            is_fused = f"blk.{layer}.ffn_gate_up{kind}.weight" in model.tensors
            if (up or down or gate) and not is_fused:
                yield from ((f"blk.%d.ffn_{part}{kind}", layer) for part in ("up", "down"))
                if any(f"blk.{other}.ffn_gate{kind}.weight" in model.tensors for other in layers[:8]):
                    yield f"blk.%d.ffn_gate{kind}", layer


@rule(Stage.WEIGHTS, reads=["tensors"], effect="loads", needs=_NEEDS)
def gguf_tensor_unplaced(model: Model) -> Iterator[Fault]:
    """A GGUF holds a tensor for which llama.cpp has no place in its architecture or its number of layers.

    Harm: llama.cpp refuses the file with "wrong number of tensors".
    Example: a vision tower stored with the text model, as Ollama's own engine has it.
    Fix: convert again with llama.cpp's converter.
    """
    known, name = network_of(model), model.artifact.content.value(ARCHITECTURE_KEY)
    if model.artifact.modelfile or model.artifact.content.value("general.type", str) not in (None, "model"):
        return  # Ollama's own engine loads more, and an adapter's tensors have other names
    places, blocks = set(known.places), effective_keys(model.artifact.content).get("block_count")
    foreign = [it for it in model.tensors if _place(it) not in places and _place(it.rpartition(".")[0]) not in places]
    surplus = [
        it for it in model.tensors if it.startswith("blk.") and type(blocks) is int and (layer_of(it) or 0) >= blocks
    ]
    if unplaced := foreign or surplus:
        reason = f"{quote(name)} has" if foreign else f"the {count(blocks or 0, 'layer')} that it declares have"
        yield Fault(
            f"llama.cpp will refuse the file, because {reason} no place for {count(unplaced, 'tensor')}: "
            f"{sample(unplaced)}",
            unplaced[0],
            help="convert again with llama.cpp's converter" if foreign else f"correct {quote(f'{name}.block_count')}",
            evidence={"tensors": unplaced},
            subjects=["tensor names", SUBJECT] if foreign else ["layers", f"{name}.block_count"],
        )


@rule(Stage.WEIGHTS, reads=["tensors"], effect="loads", needs=_NEEDS)
def gguf_tensor_size_wrong(model: Model) -> Iterator[Fault]:
    """A tensor of a GGUF, in any layer, does not fit the declared hidden size, KV heads or number of experts.

    Harm: llama.cpp refuses the file with "tensor has wrong shape".
    Example: experts pruned from 128 to 96, with `expert_count` left as it was.
    Fix: correct the key, or convert again.
    """
    known, header = network_of(model), model.artifact.content
    values, name, wrong = effective_keys(header), header.value(ARCHITECTURE_KEY), []
    for tensor in (tensor for tensor in model.tensors.values() if tensor.name.endswith(".weight")):
        for meaning, size in zip(known.sizes.get(_place(tensor.name), ()), reversed(tensor.shape), strict=False):
            key, subject = _SIZE_KEYS.get(meaning, ("", ""))
            if type(values.get(key)) is int and values[key] != size:
                wrong.append(WrongSize(tensor.name, size, values[key], Location(f"{name}.{key}"), subject))
    heads = values.get(_KV_HEADS)
    for layer, number in enumerate(heads if isinstance(heads, list) else [heads] * (_layer_count(model) or 0)):
        # A layer without heads is taken for a recurrent one.
        if number == 0 and (keys := model.tensors.get(f"blk.{layer}.attn_k.weight")) and _lacks_state(model, layer):
            wrong.append(WrongSize(keys.name, keys.shape[0], 0, Location(f"{name}.{_KV_HEADS}"), "kv_heads"))
    if wrong:
        yield size_fault(wrong)


def _lacks_state(model: Model, layer: int) -> bool:
    """Linear attention has keys too."""
    return not any(name.startswith(f"blk.{layer}.ssm") for name in model.tensors)
