"""The chat templates of a pair."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, pair_rule
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.readers.claims import DEFAULT_TEMPLATE


def _title(name: str) -> str:
    return "the chat template" if name == DEFAULT_TEMPLATE else f"the chat template {quote(name)}"


@pair_rule(Stage.CHAT, may_drift=True)
def template_lost(comparison: Comparison) -> Iterator[Fault]:
    """A chat template of the reference is absent.

    Harm: llama.cpp falls back to ChatML and other servers refuse chat requests.
    Example: the template lives in chat_template.jinja, which an older converter does not read.
    Fix: copy it (safe).
    """
    expected, found = comparison.reference.templates, comparison.candidate.templates
    for name, template in (expected or {}).items():
        if found is not None and name not in found:
            yield Fault(
                f"{_title(name)} is lost",
                comparison.candidate.locate("template"),
                help=f"copy it from {template.location}",
                subjects=[f"template {name}"],
                edits=[Edit("template", template.value, name)],
            )


@pair_rule(Stage.CHAT, may_drift=True)
def template_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A chat template differs from the reference's.

    Harm: prompts are laid out unlike the training data.
    Example: a GGUF that still holds the template from before the publisher corrected it.
    Fix: copy the reference's template (safe).
    """
    found = comparison.candidate.templates or {}
    for name, template in (comparison.reference.templates or {}).items():
        if name in found and found[name].value != template.value:
            yield Fault(
                f"{_title(name)} differs from the reference's",
                found[name].location,
                help=f"copy it from {template.location}",
                subjects=[f"template {name}"],
                edits=[Edit("template", template.value, name)],
            )
