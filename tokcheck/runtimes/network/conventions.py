"""How each format stores an architecture's tensors, against the Hugging Face checkpoint.

Checked against llama.cpp f5e6915 and mlx-lm 0.32.2.
"""

from __future__ import annotations

from typing import NamedTuple

from tokcheck.runtimes.network.config import ModelConfig


class Convention(NamedTuple):
    interleaves: bool = False  # a GGUF holds the two halves of each Q and K head in alternate rows
    gguf_norm: int = 0
    mlx_norm: int = 0

    def is_interleaved_in(self, flavour: str) -> bool:
        return self.interleaves and flavour in ("gguf", "llama2.c")

    def norm_offset(self, flavour: str, gguf_name: str) -> int:
        is_shifted = gguf_name.endswith("norm.weight") and not gguf_name.endswith("ssm_norm.weight")
        return {"gguf": self.gguf_norm, "mlx": self.mlx_norm}.get(flavour, 0) if is_shifted else 0


_PLAIN = "qwen2 qwen2moe qwen3 qwen3moe phi2 phi3 olmo2 command-r cohere2 stablelm starcoder2 glm4 ernie4_5 exaone4"
CONVENTIONS = {
    **dict.fromkeys(_PLAIN.split(), Convention()),
    **dict.fromkeys(("llama", "arcee", "granite", "smollm3", "olmo"), Convention(interleaves=True)),
    **dict.fromkeys(("gemma", "gemma2", "gemma3", "nemotron"), Convention(gguf_norm=1)),
    **dict.fromkeys(("qwen3next", "qwen35", "qwen35moe", "step35"), Convention(gguf_norm=1, mlx_norm=1)),
}
# We know the tensors of these, but not their settings.
_BY_MODEL_TYPE = {
    **dict.fromkeys(("step3p5", "step35"), "step35"),
    **dict.fromkeys(("qwen3_5_moe", "qwen3_5_moe_text", "qwen35moe"), "qwen35moe"),
}


def known_architecture(config: ModelConfig) -> str | None:
    if config.architecture and config.architecture.value in CONVENTIONS:
        return config.architecture.value
    return _BY_MODEL_TYPE.get(config.model_type.value) if config.model_type else None
