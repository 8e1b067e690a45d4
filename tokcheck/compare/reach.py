"""Says in a fault which versions of the runtime it affects, where they do not all use the same template."""

from __future__ import annotations

from dataclasses import replace

from tokcheck.compare.rule import Fault, Named, Rule
from tokcheck.compare.rules.chat.ollama_format import SUBJECT
from tokcheck.model.ollama import TEMPLATE
from tokcheck.runtimes.ollama.choice import BEFORE, choice_of
from tokcheck.runtimes.runtime import Model

# A file that attacks its reader is a fault, whether or not this runtime would run that part.
_ABOUT_TRUST = ("template-unsafe", "template-hidden-characters")


def within_reach(rule: Rule, fault: Fault, model: Model) -> list[Fault]:
    """The fault as it is to be reported, or nothing."""
    reach = model.runtime.reach(model, str(fault.location))
    if reach is None or rule.name in _ABOUT_TRUST or rule.name == "ollama-modelfile-refused":
        return [fault]
    is_own_rule = rule.name.startswith("ollama-")
    if str(fault.location) == TEMPLATE and choice_of(model.artifact).is_bare and not is_own_rule:
        return []  # ollama-template-missing says it all
    if fault.severity == "note":
        return [] if reach.is_harmless else [fault]
    # One subject for the TEMPLATE, so that what the ordinary rules find in it is folded into what Ollama's find.
    subjects = [SUBJECT if subject == Named("template", TEMPLATE) else subject for subject in fault.subjects]
    fault = replace(fault, follows=[SUBJECT] if Named("template", TEMPLATE) in fault.follows else fault.follows)
    fault = replace(fault, notes=[*fault.notes, *[reach.note] * (BEFORE not in fault.message)], subjects=subjects)
    return [replace(fault, severity="note", help="", edits=()) if reach.is_harmless else fault]
