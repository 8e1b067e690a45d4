"""Saving a model with transformers 5 changes several files at once. That is one cause, and gets one warning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tokcheck.model.report import Finding

# The evidence of such a finding.
RESAVED = {"saved_by": "transformers 5"}


def with_one_resaving_warning(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    group = [it for it in findings if it.severity == "warning" and it.evidence.items() >= RESAVED.items()]
    if len(group) < 2:
        return tuple(findings)
    head, *others = group
    notes = [*head.evidence.get("notes", ()), "all of this comes from how transformers 5 saves a model"]
    joined = replace(
        head,
        evidence={**head.evidence, "notes": notes, "joins": [it.fingerprint for it in others]},
        help="; ".join(it.help for it in group if it.help),
        consequences=(*head.consequences, *others),
    )
    return tuple(joined if it is head else it for it in findings if it not in others)
