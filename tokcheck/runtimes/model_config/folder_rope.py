"""Rope settings in a config, in transformers 4's layout or in 5's."""

from __future__ import annotations

from tokcheck.runtimes.model_config.architectures import Architecture
from tokcheck.runtimes.model_config.numbers import integer, real, reals, text
from tokcheck.runtimes.model_config.section import Section
from tokcheck.runtimes.network.config import NO_SCALING, Rope
from tokcheck.runtimes.runtime import Setting

NESTED = "rope_parameters"
LEGACY = "rope_scaling"
_SYNONYMS = {"su": "longrope", "default": NO_SCALING}


def nested_block(section: Section) -> Section:
    """transformers 5's settings for the layers that see the whole context."""
    full = section.child(NESTED, "full_attention")
    return full if full.values else section.child(NESTED)


def scaling_block(section: Section) -> Section:
    """Where a config has both, every version of transformers follows `rope_scaling`."""
    return section.child(LEGACY) if section.child(LEGACY).values else nested_block(section)


def rope_of(section: Section, head_size: Setting[int] | None = None, known: Architecture | None = None) -> Rope:
    block, sliding = scaling_block(section), section.child(NESTED, "sliding_attention")
    share = real(block.get("partial_rotary_factor") or section.get("partial_rotary_factor"))
    if share is None and known and not known.rotates_part:
        share = Setting(1.0, section.locate("partial_rotary_factor"))
    dimensions = None
    if head_size and share and share.value <= 1:
        dimensions = Setting(int(head_size.value * share.value), share.location, "default")
    original = "original_max_position_embeddings"
    return Rope(
        theta=real(block.get("rope_theta") or section.get("rope_theta") or nested_block(section).get("rope_theta")),
        sliding_theta=real(sliding.get("rope_theta") or section.get("rope_local_base_freq")),
        dimensions=dimensions,
        scaling=_scaling(section, block, known),
        factor=real(block.get("factor")),
        original_context=integer(section.get(original) or block.get(original), least=2),
        attention_factor=real(block.get("attention_factor")),
        beta_fast=real(block.get("beta_fast")),
        beta_slow=real(block.get("beta_slow")),
        low_frequency=real(block.get("low_freq_factor")),
        high_frequency=real(block.get("high_freq_factor")),
        long_factors=reals(block.get("long_factor")),
        short_factors=reals(block.get("short_factor")),
    )


def _scaling(section: Section, block: Section, known: Architecture | None) -> Setting[str] | None:
    if name := text(block.get("rope_type", "type")):
        # Early Phi-3 configs call their factor lists `yarn`.
        kind = "longrope" if name.value == "yarn" and "long_factor" in block.values else name.value
        return Setting(_SYNONYMS.get(kind, kind), name.location)
    if block.values:
        return Setting(NO_SCALING, block.locate("rope_type"), "default")
    if LEGACY in section.values:
        return Setting(NO_SCALING, section.locate(LEGACY))
    # Some classes, such as gpt-oss, scale by default. None in our table does.
    return Setting(NO_SCALING, section.locate(LEGACY), "default") if known else None
