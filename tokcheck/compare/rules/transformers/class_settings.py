"""What a tokenizer's class makes of the settings of two folders."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.transformers.class_effects import SPACE_KEYS, changed_settings


@rule(
    Stage.PIPELINE,
    reads=["pipeline", "files"],
    effect="encodes",
    fix="sometimes",
    needs=[needs.FOLDER, needs.ROLES, needs.READABLE_CONFIG],
)
def class_setting_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """Two folders differ in `tokenizer_class`, or in a key from which the class builds its pipeline.

    Harm: tokenizer.json may be the same, but transformers gives other ids or text. It is an error if versions 4 and 5
    both encode an everyday text differently. A key that changes nothing is not reported.
    Example: `do_lower_case: false` in a copy of an uncased BERT.
    Fix: copy the reference's value (safe), unless only this folder's class runs tokenizer.json as written.
    """
    return (fault for key, fault in changed_settings(comparison) if key not in SPACE_KEYS)
