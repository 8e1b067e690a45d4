"""Says in a fault which versions of the runtime it affects, where they do not all use the same template."""

from __future__ import annotations

from dataclasses import replace

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Rule
from tokcheck.runtimes.runtime import Model


def within_reach(rule: Rule, fault: Fault, model: Model) -> list[Fault]:
    """The fault as it is to be reported, or nothing."""
    location = str(fault.location)
    reach = model.chat.reach(location)
    if reach is None or rule.judges_unused_templates:
        return [fault]
    if reach.is_covered and needs.MODELFILE not in rule.needs:
        return []
    if fault.severity == "note":
        return [] if reach.is_harmless else [fault]
    fault = replace(fault, harm=fault.harm or reach.harm)
    if reach.subject:
        template = Named("template", location)
        subjects = [reach.subject if subject == template else subject for subject in fault.subjects]
        follows = [reach.subject if subject == template else subject for subject in fault.follows]
        fault = replace(fault, subjects=subjects, follows=follows)
    if not (reach.versions and reach.versions in fault.message):
        fault = replace(fault, notes=[*fault.notes, reach.note])
    return [replace(fault, severity="note", help="", edits=(), harm=None) if reach.is_harmless else fault]
