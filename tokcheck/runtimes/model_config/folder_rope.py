"""Rope settings in a config, in transformers 4's layout or in 5's."""

from __future__ import annotations

from tokcheck.runtimes.loaded import Setting
from tokcheck.runtimes.model_config.numbers import integer, real, reals, text
from tokcheck.runtimes.model_config.section import Section
from tokcheck.runtimes.model_config.values import NO_SCALING, Rope

NESTED = "rope_parameters"
LEGACY = "rope_scaling"
_SYNONYMS = {"su": "longrope", "default": NO_SCALING}


def rope_of(section: Section, head_size: Setting[int] | None) -> Rope:
    """As transformers 5 reads it: `rope_scaling` wins over `rope_parameters`, and either over the loose keys."""
    nested = section.child(NESTED)
    is_split = bool(nested.child("full_attention").values)
    nested_full = nested.child("full_attention") if is_split else nested
    block = section.child(LEGACY) if section.child(LEGACY).values else nested_full
    share = real(block.get("partial_rotary_factor") or section.get("partial_rotary_factor"))
    original = "original_max_position_embeddings"
    return Rope(
        theta=real(block.get("rope_theta") or section.get("rope_theta") or nested_full.get("rope_theta"))
        if block is not nested_full
        else real(block.get("rope_theta") or section.get("rope_theta")),
        sliding_theta=real(nested.child("sliding_attention").get("rope_theta") or section.get("rope_local_base_freq")),
        dimensions=Setting(int(head_size.value * share.value), share.location, "default")
        if head_size and share and share.value <= 1
        else None,
        scaling=_scaling(section, block),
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


def _scaling(section: Section, block: Section) -> Setting[str] | None:
    if name := text(block.get("rope_type", "type")):
        # Early Phi-3 configs call their factor lists `yarn`.
        kind = "longrope" if name.value == "yarn" and "long_factor" in block.values else name.value
        return Setting(_SYNONYMS.get(kind, kind), name.location)
    if block.values:
        return Setting(NO_SCALING, block.locate("rope_type"), "default")
    return Setting(NO_SCALING, section.locate(LEGACY)) if LEGACY in section.values else None
