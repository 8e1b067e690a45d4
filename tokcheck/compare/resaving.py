"""Saving a model with transformers 5 changes several files at once. That is one cause, and gets one warning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tokcheck.model.report import Finding

# The evidence of such a finding.
RESAVED = {"saved_by": "transformers 5"}


def with_one_resaving_warning(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """The last of them heads the others, because the later stages have the worse effects."""
    group = [it for it in findings if it.severity == "warning" and it.evidence.items() >= RESAVED.items()]
    if len(group) < 2:
        return tuple(findings)
    *others, head = group
    notes = [*head.evidence.get("notes", ()), "all of this comes from how transformers 5 saves a model"]
    joined = replace(
        head,
        evidence={**head.evidence, "notes": notes, "joins": [it.fingerprint for it in others]},
        consequences=(*head.consequences, *others),
    )
    return tuple(joined if it is head else it for it in findings if it not in others)
