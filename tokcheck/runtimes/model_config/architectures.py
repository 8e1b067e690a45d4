"""The architectures that we know, and how llama.cpp's converter writes them.

Checked against llama.cpp f5e6915 and transformers 5.27.1.
"""

from __future__ import annotations

from typing import NamedTuple


class Architecture(NamedTuple):
    name: str  # llama.cpp's
    model_types: tuple[str, ...]
    # Settings of a GGUF that do not mean what the config's mean.
    incomparable: tuple[str, ...] = ()
    slides: bool = False  # llama.cpp applies `attention.sliding_window`
    default_window: int | None = None  # what it takes without that key
    factor_tensors: tuple[str, ...] = ()  # the rope types whose tensors it loads
    rotates_part: bool = False  # by default, rope covers less than the whole head
    has_gated_queries: bool = False  # the query matrix has twice the rows
    runs_as_llama: bool = False  # a script can rearrange the weights for Llama's class


_BOTH = ("llama3", "longrope")
_ALL = (
    Architecture("llama", ("llama", "mistral", "mixtral"), factor_tensors=_BOTH),
    Architecture("arcee", ("arcee",), factor_tensors=("llama3",)),
    Architecture("granite", ("granite",), factor_tensors=_BOTH, runs_as_llama=True),
    Architecture("smollm3", ("smollm3",)),
    Architecture("gemma", ("gemma",)),
    Architecture("gemma2", ("gemma2",), slides=True, default_window=4096),
    Architecture("gemma3", ("gemma3_text", "gemma3"), slides=True, default_window=0),
    Architecture("qwen2", ("qwen2",), runs_as_llama=True),
    Architecture("qwen2moe", ("qwen2_moe",)),
    Architecture("qwen3", ("qwen3",)),
    Architecture("qwen3moe", ("qwen3_moe",)),
    Architecture("qwen3next", ("qwen3_next",), rotates_part=True, has_gated_queries=True),
    Architecture("qwen35", ("qwen3_5_text", "qwen3_5"), rotates_part=True, has_gated_queries=True),
    Architecture("phi2", ("phi",), rotates_part=True),
    Architecture("phi3", ("phi3",), factor_tensors=("longrope",), runs_as_llama=True),
    Architecture("olmo", ("olmo",), incomparable=("epsilon",)),
    Architecture("olmo2", ("olmo2", "olmo3"), slides=True),
    Architecture("command-r", ("cohere",), incomparable=("context",)),
    Architecture("cohere2", ("cohere2",), slides=True),
    Architecture("stablelm", ("stablelm",), rotates_part=True),
    Architecture("starcoder2", ("starcoder2",)),
    Architecture("nemotron", ("nemotron",), rotates_part=True),
    Architecture("glm4", ("glm4",), rotates_part=True),
    Architecture("ernie4_5", ("ernie4_5",)),
    Architecture("exaone4", ("exaone4",), slides=True, factor_tensors=("llama3",)),
)
ARCHITECTURES = {architecture.name: architecture for architecture in _ALL}
BY_MODEL_TYPE = {model_type: architecture for architecture in _ALL for model_type in architecture.model_types}

# Published sizes, as (layers, hidden, feed forward, heads), by the name of the vocabulary's family.
PUBLISHED_SHAPES: dict[str, dict[tuple[int, ...], str]] = {
    "Gemma": {
        (18, 2048, 16384, 8): "Gemma 2B",
        (28, 3072, 24576, 16): "Gemma 7B",
        (26, 2304, 9216, 8): "Gemma 2 2B",
        (42, 3584, 14336, 16): "Gemma 2 9B",
        (46, 4608, 36864, 32): "Gemma 2 27B",
    },
    "Gemma 3": {
        (18, 640, 2048, 4): "Gemma 3 270M",
        (26, 1152, 6912, 4): "Gemma 3 1B",
        (34, 2560, 10240, 8): "Gemma 3 4B",
        (48, 3840, 15360, 16): "Gemma 3 12B",
        (62, 5376, 21504, 32): "Gemma 3 27B",
    },
}
GEMMA_HEAD_SIZE = 256
# Parts of a layer for which llama.cpp's `llama` has no place.
FOREIGN_TO_LLAMA = ("post_attention_norm", "post_ffw_norm", "attn_q_norm", "attn_k_norm")
