"""Tells the skips that any file of a kind gets from those that a reader should know about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tokcheck.compare.catalog import rule_named
from tokcheck.compare.needs import MODEL, ONLY_BY_KEY, unread_weights
from tokcheck.compare.rule import Rule
from tokcheck.model.report import Skip
from tokcheck.runtimes.network.config import NO_SCALING
from tokcheck.runtimes.runtime import Model


def graded_skip(skip: Skip, sides: Sequence[Model]) -> Skip:
    """A tokenizer alone has no tensors to check, and a log or a server shows only a part of its model."""
    if any(_is_unusual(model, skip) for model in sides):
        return skip
    rule = rule_named(skip.rule)
    if rule.on_request or ("tensors" in rule.reads and any(unread_weights({MODEL: model}) for model in sides)):
        return skip
    return replace(skip, is_natural=any(_is_expected(model, skip, rule) for model in sides))


def _is_unusual(model: Model, skip: Skip) -> bool:
    names_unread_file = any(file in skip.reason for file in model.artifact.unread)
    return bool(model.artifact.adapter or model.encode_error or names_unread_file)


def _is_expected(model: Model, skip: Skip, rule: Rule) -> bool:
    if not model.shows("files") or (rule.is_about_network and not model.tensors):
        return True
    if skip.reason.endswith(f" is {model.purpose.value}") and not model.purpose.may_generate:
        return model.stated_purpose.origin != "name"
    if skip.reason.endswith(ONLY_BY_KEY):
        return model.config is not None and model.config.rope.kind in (None, NO_SCALING)
    return not model.shows("tensor list") and skip.reason == model.hidden["tensor list"].reason
