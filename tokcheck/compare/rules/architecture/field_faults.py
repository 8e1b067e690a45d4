"""The findings about keys that have no rule of their own, whether of config.json or of a GGUF."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.fields import FieldDifference, copying, shown
from tokcheck.compare.rule import Fault, Subject
from tokcheck.compare.rules.architecture.labels import SUBJECT
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY
from tokcheck.model.setting import Location

_MOST_SHOWN = 12
_OTHER_CLASS = "unless that was meant, save or convert it again as the reference's kind; a new label is not enough"


def are_other_models(comparison: Comparison) -> bool:
    """Whether architecture-mismatch or shape-mismatch has said that these are two different networks."""
    sides = comparison.sides
    if needs.known_architecture(sides):
        return False
    return bool(needs.same_architecture(sides) or (needs.same_width(sides) and not needs.TENSOR_LIST(sides)))


def read_fault(comparison: Comparison, differences: Sequence[FieldDifference], file: str = "") -> Fault:
    """`file` is the config of a folder. A GGUF has none."""
    # The tensors were made for the candidate's kind of network, so another label would only break it.
    is_relabelled = any(it.key in ("model_type", ARCHITECTURE_KEY) for it in differences)
    sides = comparison.reference.artifact, comparison.repaired.artifact
    return Fault(
        f"the model may compute differently from the reference, or not load: {differences[0]}",
        Location(differences[0].key, file),
        "warning",
        help=_OTHER_CLASS if is_relabelled else "copy the reference's value, unless the change was meant",
        notes=_notes(differences),
        evidence=_evidence(differences),
        subjects=_subjects(differences),
        edits=[] if is_relabelled else copying(differences, *sides, file),
    )


def unread_fault(differences: Sequence[FieldDifference], location: Location, runtime: str) -> Fault:
    return Fault(
        f"{differences[0]}; {runtime} is not known to read it, but another program may",
        location,
        "note",
        notes=_notes(differences),
        evidence=_evidence(differences),
        subjects=[difference.key for difference in differences],
        verdict="equivalent",
    )


def _notes(differences: Sequence[FieldDifference]) -> list[str]:
    more = len(differences) - _MOST_SHOWN
    return [*map(str, differences[1:_MOST_SHOWN]), *([f"{more:,} more keys differ"] if more > 0 else [])]


def _evidence(differences: Sequence[FieldDifference]) -> dict[str, Any]:
    return {"fields": {it.key: {"reference": shown(it.expected), "candidate": shown(it.found)} for it in differences}}


def _subjects(differences: Sequence[FieldDifference]) -> list[Subject]:
    """Adds the subject of another rule if that rule's finding would account for all of these differences."""
    keys = [difference.key for difference in differences]
    if all("rope" in key for key in keys):
        return [*keys, "rope scaling"]
    return [*keys, SUBJECT] if keys == ["model_type"] else [*keys]
