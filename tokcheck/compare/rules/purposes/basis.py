"""How sure we are of what a model is for."""

from __future__ import annotations

from dataclasses import replace

from tokcheck.compare.rule import Fault
from tokcheck.runtimes.runtime import Model


def as_sure_as_its_purpose(model: Model, fault: Fault) -> Fault:
    """Says why the law applies. A guess from a name gives no error."""
    stated = model.stated_purpose
    is_guess = stated.origin == "name"
    note = f"it is taken for {stated.value.value}, by {'its name alone' if is_guess else stated.location}"
    severity = "warning" if is_guess and fault.severity == "error" else fault.severity
    return replace(fault, severity=severity, notes=[*fault.notes, note])
