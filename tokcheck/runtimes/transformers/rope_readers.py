"""Which rope settings of config.json each tool reads.

transformers 4.57.6 and mlx-lm 0.32.2 were run. exllamav2 0.3.2 and exllamav3 are known from their source alone.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokcheck.runtimes.network.config import NO_SCALING, Flavour, Rope
from tokcheck.runtimes.transformers.config import LEGACY, NESTED, Section, nested_block, rope_of

_USUAL_THETA = 10_000.0
_GEMMA_3 = ("gemma3", "gemma3_text")
_QWEN_3_5 = ("qwen3_5", "qwen3_5_text")
_TRANSFORMERS_THETAS = {"mixtral": 1e6, "smollm3": 2e6, "ernie4_5": 5e5, **dict.fromkeys(_GEMMA_3, 1e6)}
_MLX_THETAS = {
    **dict.fromkeys(("mixtral", "qwen2", "qwen2_moe", *_GEMMA_3), 1e6),
    "cohere": 8e6,
    "cohere2": 5e4,
    "starcoder2": 1e5,
    **dict.fromkeys(("granite", "qwen3_moe", "qwen3_next", "olmo3", "stablelm", "glm4", "ernie4_5", "exaone4")),
}
# mlx-lm's classes for these apply no rope scaling of any type.
MLX_UNSCALED = (
    *("mixtral", "gemma", "gemma2", "phi", "qwen2_moe", "qwen3_moe"),
    *("cohere", "cohere2", "stablelm", "starcoder2", "glm4", "ernie4_5"),
)


class OldReader(NamedTuple):
    """A tool that does not read `rope_parameters`."""

    name: str
    thetas: Mapping[str, float | None]  # its defaults by model type; None where it fails without the key
    exempt: tuple[str, ...] = _QWEN_3_5

    def theta(self, model_type: str) -> float | None:
        return self.thetas.get(model_type, _USUAL_THETA)


OLD_READERS: dict[Flavour, OldReader] = {
    "transformers": OldReader("transformers 4", _TRANSFORMERS_THETAS),
    "mlx": OldReader("mlx-lm", _MLX_THETAS, ("qwen3", *_QWEN_3_5)),
    "exl2": OldReader("exllamav2", dict.fromkeys(_GEMMA_3, 1e6)),
}


def seen_by_old_readers(section: Section) -> Rope:
    return rope_of(Section({key: value for key, value in section.values.items() if key != NESTED}, section.path))


def in_old_layout(section: Section, model_type: str, default_theta: float | None) -> dict[str, Any]:
    """The keys to add or change, so that such a tool computes what the config means."""
    meant, seen = rope_of(section), seen_by_old_readers(section)
    keys: dict[str, Any] = {}
    if meant.theta and meant.theta.value != (seen.theta.value if seen.theta else default_theta):
        keys["rope_theta"] = meant.theta.value
    sliding = seen.sliding_theta.value if seen.sliding_theta else _USUAL_THETA
    if model_type in _GEMMA_3 and meant.sliding_theta and meant.sliding_theta.value != sliding:
        keys["rope_local_base_freq"] = meant.sliding_theta.value
    if meant.kind not in (None, NO_SCALING, seen.kind):
        keys |= _old_scaling(section, meant, model_type)
    return keys


def _old_scaling(section: Section, meant: Rope, model_type: str) -> dict[str, Any]:
    block = nested_block(section).values
    # Once it has `rope_scaling`, transformers 5 too looks beside it for these.
    loose = ["rope_theta", "partial_rotary_factor"]
    if model_type == "phi3":  # its class accepts the type and the two lists, and nothing else
        loose.append("original_max_position_embeddings")
    rest = {key: value for key, value in block.items() if key not in (*loose, "type", "rope_type")}
    beside = {key: block[key] for key in loose if key in block and key not in section.values}
    return {**beside, LEGACY: {"type": meant.kind, **rest}}
