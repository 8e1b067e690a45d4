"""The architectures that we know, and how llama.cpp's converter writes them.

Checked against llama.cpp f5e6915 and transformers 5.27.1.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    name: str  # llama.cpp's
    model_types: tuple[str, ...]
    # Other labels under which llama.cpp computes the same, as earlier converters wrote them.
    also: tuple[str, ...] = ()
    # Settings of a GGUF that do not mean what the config's mean, or that llama.cpp does not use.
    incomparable: tuple[str, ...] = ()
    slides: bool = False  # llama.cpp applies `attention.sliding_window`
    factor_tensors: bool = False  # llama.cpp loads rope factor tensors


_ALL = (
    Architecture("llama", ("llama", "mistral", "mixtral"), also=("mistral3",), factor_tensors=True),
    Architecture("arcee", ("arcee",), factor_tensors=True),
    Architecture("granite", ("granite",), factor_tensors=True),
    Architecture("smollm3", ("smollm3",)),
    Architecture("gemma", ("gemma",)),
    Architecture("gemma2", ("gemma2",), slides=True),
    Architecture("gemma3", ("gemma3_text", "gemma3"), also=("gemma-embedding",), slides=True),
    Architecture("qwen2", ("qwen2",)),
    Architecture("qwen2moe", ("qwen2_moe",)),
    Architecture("qwen3", ("qwen3",)),
    Architecture("qwen3moe", ("qwen3_moe",)),
    Architecture("qwen3next", ("qwen3_next",)),
    Architecture("qwen35", ("qwen3_5_text", "qwen3_5")),
    Architecture("phi2", ("phi",)),
    Architecture("phi3", ("phi3",), factor_tensors=True),
    Architecture("olmo", ("olmo",), incomparable=("epsilon",)),
    Architecture("olmo2", ("olmo2", "olmo3"), slides=True),
    Architecture("command-r", ("cohere",), incomparable=("context",)),
    Architecture("cohere2", ("cohere2",), slides=True),
    Architecture("stablelm", ("stablelm",)),
    Architecture("starcoder2", ("starcoder2",)),
    Architecture("nemotron", ("nemotron",)),
    Architecture("glm4", ("glm4",)),
    Architecture("ernie4_5", ("ernie4_5",)),
    Architecture("exaone4", ("exaone4",), slides=True, factor_tensors=True),
)
ARCHITECTURES = {architecture.name: architecture for architecture in _ALL}
BY_MODEL_TYPE = {model_type: architecture for architecture in _ALL for model_type in architecture.model_types}
