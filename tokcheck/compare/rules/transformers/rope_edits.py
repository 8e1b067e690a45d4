"""The edits that give a config.json the reference's rope settings, which it may hold in two layouts."""

from __future__ import annotations

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rules.architecture.settings import Configs, Drift
from tokcheck.model.edit import Edit
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.config import LEGACY, NESTED, text_section

# These keys are copied together, because the meaning of each depends on the others.
_ROPE_KEYS = (LEGACY, NESTED, "original_max_position_embeddings")


def theta_edits(candidate: Model, configs: Configs, drift: Drift) -> list[Edit]:
    if not candidate.artifact.document(CONFIG):
        return configs.edits([drift])
    if drift.name == "dimensions":  # a config states a share, not a number
        return []
    edits, loose = configs.edits([drift]), text_section(candidate.artifact).get("rope_theta")
    if drift.name == "theta" and loose and loose.location != drift.found.location:
        edits += configs.candidate.network.setting_edits(loose.location, drift.expected.value)
    return edits


def copied_rope(comparison: Comparison, configs: Configs) -> list[Edit]:
    """The edits that copy the rope settings from the reference's config.json to the candidate's."""
    source, target = comparison.reference.artifact, comparison.repaired.artifact
    if not (source.document(CONFIG) and target.document(CONFIG)):
        return []
    wanted, section = text_section(source).values, text_section(target)
    values = {key: wanted.get(key) for key in _ROPE_KEYS}
    if (theta := configs.expected.rope.theta or configs.found.rope.theta) and (
        "rope_theta" in wanted or "rope_theta" in section.values or NESTED not in wanted
    ):
        values["rope_theta"] = theta.value
    if configs.expected.rope.kind == "longrope" and configs.expected.context:
        values["max_position_embeddings"] = configs.expected.context.value  # it sets the attention factor
    is_safe = not configs.found.is_calibrated
    changed = {key: value for key, value in values.items() if section.values.get(key) != value}
    return [Edit("key", value, section.locate(key).edit_key, is_safe) for key, value in changed.items()]
