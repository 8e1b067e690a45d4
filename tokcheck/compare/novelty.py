"""Tells a model that may be newer than tokcheck's tables from a broken one."""

from __future__ import annotations

from dataclasses import replace

from tokcheck.compare.rule import Fault
from tokcheck.knowledge.networks import config_class, conversion, network
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.runtime import Model

_HELP = "update tokcheck; if it is current, try the model in the newest runtime, since the name may also be a mistake"


def has_new_architecture(model: Model) -> bool:
    config = model.config
    if config is None or config.model_type is None:
        return False
    table = network if config.is_restated else config_class
    return table(config.model_type.value) is None


def may_be_newer(model: Model, source: Model | None) -> bool:
    """A source that gives a known architecture shows that the model's name is wrong, and not new."""
    return has_new_architecture(model) and not (source and _gives_known_architecture(source, model))


def _gives_known_architecture(source: Model, model: Model) -> bool:
    if source.config is None or model.config is None:
        return False
    if source.config.is_restated or not model.config.is_restated:
        return source.config.model_type is not None and not has_new_architecture(source)
    classes = source.artifact.document(CONFIG).get("architectures")
    if isinstance(classes, list) and classes:
        return any(map(conversion, classes))
    return source.config.architecture is not None


def as_out_of_date(fault: Fault) -> Fault:
    """The shared subject folds all of a model's unknown names into one warning."""
    return replace(
        fault,
        message=f"tokcheck may be out of date: it does not know {fault.unknown_name}",
        severity="note" if fault.severity == "note" else "warning",
        help=_HELP,
        notes=(),
        subjects=["unknown name"],
        edits=(),
        rewrite=None,
    )
