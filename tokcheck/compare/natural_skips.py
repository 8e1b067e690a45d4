"""Tells the skips that any file of a kind gets from those that a reader should know about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tokcheck.compare.catalog import rule_named
from tokcheck.compare.needs import MODEL, unread_weights
from tokcheck.compare.rule import Stage
from tokcheck.model.report import Skip
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.runtime import server_of


def graded_skip(skip: Skip, sides: Sequence[Model]) -> Skip:
    """A tokenizer alone has no tensors to check, and a log or a server shows only a part of its model."""
    if any(
        model.artifact.adapter or model.encode_error or any(file in skip.reason for file in model.artifact.unread)
        for model in sides
    ):
        return skip
    rule = rule_named(skip.rule)
    if rule.stage is Stage.WEIGHTS and any(unread_weights({MODEL: model}) for model in sides):
        return skip
    is_about_network = rule.stage in (Stage.ARCHITECTURE, Stage.WEIGHTS) or rule.name == "embedding-rows-mismatch"
    is_natural = any(
        model.partial
        or server_of(model)
        or skip.reason == model.lacks_tensors
        or (is_about_network and not model.tensors)
        for model in sides
    )
    return replace(skip, is_natural=is_natural and not rule.on_request)
