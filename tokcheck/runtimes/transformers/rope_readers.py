"""Which rope settings of config.json each tool reads.

transformers 4.57.6 and mlx-lm 0.32.2 were run. exllamav2 is known from its source alone.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tokcheck.knowledge.families import MODEL_TYPES, USUAL_THETA, ModelType
from tokcheck.runtimes.network.config import NO_SCALING, Flavour, Rope
from tokcheck.runtimes.transformers.config import LEGACY, NESTED, Section, nested_block, rope_of

# The model types to which mlx-lm applies no rope scaling of any type.
MLX_UNSCALED = frozenset(name for name, row in MODEL_TYPES.items() if not row.mlx_scales)


class OldReader(NamedTuple):
    """A tool that reads only the older keys, `rope_theta` and `rope_scaling`, and not `rope_parameters`."""

    name: str
    flavour: Flavour
    default_theta: Callable[[ModelType], float | None]

    @property
    def exempt(self) -> set[str]:
        """The model types for which it does not need the older keys."""
        return {name for name, row in MODEL_TYPES.items() if self.flavour in row.needs_no_old_keys_for}

    def theta(self, model_type: str) -> float | None:
        """The theta that the tool assumes without `rope_theta`, or None if it fails without that key."""
        return self.default_theta(MODEL_TYPES[model_type])


_OLD_READERS = (
    OldReader("transformers 4", "transformers", lambda row: row.transformers_theta),
    OldReader("mlx-lm", "mlx", lambda row: row.mlx_theta),
    OldReader("exllamav2", "exl2", lambda row: row.exl2_theta),
)
OLD_READERS = {reader.flavour: reader for reader in _OLD_READERS}


def seen_by_old_readers(section: Section) -> Rope:
    """The rope settings that are left once `rope_parameters` is ignored."""
    return rope_of(Section({key: value for key, value in section.values.items() if key != NESTED}, section.path))


def in_old_layout(section: Section, model_type: str, default_theta: float | None) -> dict[str, Any]:
    """The keys to add or change, so that an `OldReader` computes what the config means."""
    meant, seen = rope_of(section), seen_by_old_readers(section)
    keys: dict[str, Any] = {}
    if meant.theta and meant.theta.value != (seen.theta.value if seen.theta else default_theta):
        keys["rope_theta"] = meant.theta.value
    sliding = seen.sliding_theta.value if seen.sliding_theta else USUAL_THETA
    if MODEL_TYPES[model_type].has_sliding_theta and meant.sliding_theta and meant.sliding_theta.value != sliding:
        keys["rope_local_base_freq"] = meant.sliding_theta.value
    if meant.kind not in (None, NO_SCALING, seen.kind):
        keys |= _old_scaling(section, meant, model_type)
    return keys


def _old_scaling(section: Section, meant: Rope, model_type: str) -> dict[str, Any]:
    block = nested_block(section).values
    # These belong beside `rope_scaling`, not in it. Once a config has that block, transformers 5 looks there too.
    loose = ["rope_theta", "partial_rotary_factor"]
    if MODEL_TYPES[model_type].has_strict_scaling:
        loose.append("original_max_position_embeddings")
    rest = {key: value for key, value in block.items() if key not in (*loose, "type", "rope_type")}
    beside = {key: block[key] for key in loose if key in block and key not in section.values}
    return {**beside, LEGACY: {"type": meant.kind, **rest}}
