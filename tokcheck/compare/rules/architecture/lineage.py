"""Whether the reference is the model that the candidate was made from."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.lineage import Relation, lineage_of
from tokcheck.compare.rule import Fault, Stage, rule

_WORDING = {
    Relation.OTHER_MODEL: (
        "the reference is another model",
        "use the model that this one was made from as the reference",
    ),
    Relation.ANCESTOR: (
        "this looks like a fine-tune of the reference",
        "use the fine-tune's own source as the reference, or add --base to compare it with its ancestor",
    ),
    Relation.UNCONFIRMED: (
        "the reference may be another model, so edits copied from it need --unsafe",
        "use the source's whole folder, with its config.json, as the reference",
    ),
}


@rule(Stage.WEIGHTS, reads=["origin"], effect="computes", uses=["files", "ids", "settings", "tensors", "tokens"])
def reference_not_source(comparison: Comparison) -> Iterator[Fault]:
    """The reference is not the model that the candidate was made from, or that cannot be confirmed.

    Harm: values copied from another model would damage this one. `compare` gives a note and offers no safe fix. `fix`
    gives an error and writes nothing; `--unsafe` overrules that only for a source that cannot be confirmed.
    Example: `fix --from` with a Qwen 3 folder on a Qwen 2.5 GGUF, which has the same vocabulary.
    Fix: name the model's own source. For its ancestor, add `--base`.
    """
    relation, reason, location = lineage_of(comparison)
    if relation in _WORDING:
        headline, advice = _WORDING[relation]
        evidence = {"relation": relation.name.lower()}
        yield Fault(
            f"{headline}: {reason}",
            location,
            "note",
            help=advice,
            evidence=evidence,
            subjects=["lineage"],
            doubts_source=True,
        )
