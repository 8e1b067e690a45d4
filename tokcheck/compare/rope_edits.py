"""Edits that give a candidate its reference's rope settings."""

from __future__ import annotations

from collections.abc import Mapping

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rules.architecture.settings import Configs, Drift, key_edits
from tokcheck.model.artifact import Format
from tokcheck.model.edit import Edit
from tokcheck.model.tensor_edit import SetValues
from tokcheck.runtimes.model_config.folder_rope import LEGACY, NESTED
from tokcheck.runtimes.model_config.section import edit_key, text_section
from tokcheck.runtimes.runtime import Loaded

# They are copied together, since each layout leans on its neighbours.
_ROPE_KEYS = (LEGACY, NESTED, "original_max_position_embeddings")


def theta_edits(candidate: Loaded, configs: Configs, drift: Drift) -> list[Edit]:
    if candidate.artifact.format is not Format.FOLDER:
        return configs.edits([drift])
    if drift.name == "dimensions":  # a config states a share, not a number
        return []
    edits, loose = configs.edits([drift]), text_section(candidate.artifact).get("rope_theta")
    if drift.name == "theta" and loose and loose.location != drift.found.location:
        edits += key_edits(configs.found, loose.location, drift.expected.value)
    return edits


def copied_rope(comparison: Comparison, configs: Configs) -> list[Edit]:
    """From one config.json to another."""
    source, target = comparison.reference.artifact, comparison.repaired.artifact
    if source.format is not Format.FOLDER or target.format is not Format.FOLDER:
        return []
    wanted, section = text_section(source).values, text_section(target)
    values = {key: wanted.get(key) for key in _ROPE_KEYS}
    if (theta := configs.expected.rope.theta or configs.found.rope.theta) and (
        "rope_theta" in wanted or "rope_theta" in section.values or NESTED not in wanted
    ):
        values["rope_theta"] = theta.value
    if configs.expected.rope.kind == "longrope" and configs.expected.context:
        values["max_position_embeddings"] = configs.expected.context.value  # it sets the attention factor
    is_safe = configs.found.flavour not in ("exl2", "exl3")
    changed = {key: value for key, value in values.items() if section.values.get(key) != value}
    return [Edit("key", value, edit_key(section.locate(key)), is_safe) for key, value in changed.items()]


def factor_edits(wanted: Mapping[str, tuple[float, ...]]) -> list[Edit]:
    return [Edit("tensor", SetValues(values), name, safe=False) for name, values in wanted.items()]
