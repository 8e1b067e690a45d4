"""Which of the ordinary rules can judge an adapter."""

from __future__ import annotations

from tokcheck.compare import needs
from tokcheck.compare.needs import Gap, Sides, Unmet
from tokcheck.compare.rule import Rule, Stage

# The rules about the network's files, which lie outside the architecture and weights stages.
_ABOUT_THE_NETWORK = (
    *("embedding-rows-mismatch", "converter-stops"),
    *("config-id-mismatch", "generation-config-mismatch", "processor-config-mismatch", "sentence-config-mismatch"),
)


def unmet_by_adapter(rule: Rule, sides: Sides) -> Unmet | None:
    """The network is the base's, and so is the tokenizer if the adapter has none. Their faults are the base's too."""
    adapters = [adapter for model in sides.values() if (adapter := model.artifact.adapter)]
    if needs.ADAPTER in rule.needs:
        return needs.ADAPTER(sides)
    if not adapters or rule.stage > Stage.WEIGHTS or rule.reads is None:
        return None
    if rule.stage in (Stage.ARCHITECTURE, Stage.WEIGHTS) or rule.name in _ABOUT_THE_NETWORK:
        return Unmet("an adapter holds no whole network; check its base", Gap.OTHER_KIND)
    if not rule.paired and not adapters[0].has_tokenizer:
        return Unmet("the adapter has no tokenizer of its own; check its base", Gap.OTHER_KIND)
    return None
