"""Applies edits to adapter_config.json, which an adapter has whether or not it has a tokenizer."""

from __future__ import annotations

from dataclasses import replace

from tokcheck.editing.tokenizer_json import with_value
from tokcheck.model.artifact import Artifact
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.readers.adapter import ADAPTER_CONFIG


def is_of_adapter_config(edit: Edit) -> bool:
    return edit.setting in ("key", "encoding") and edit.key.partition(":")[0] == ADAPTER_CONFIG


def edit_adapter_config(artifact: Artifact, edit: Edit) -> Artifact:
    """Whatever the edit, the file is then written as plain UTF-8."""
    if (adapter := artifact.adapter) is None or not adapter.config:
        raise EditError(f"there is no {ADAPTER_CONFIG} that can be read")
    config = adapter.config
    if edit.setting == "key":
        config = with_value(config, edit.key.partition(":")[2].split("."), edit.value)
    return replace(artifact, adapter=replace(adapter, config=config, config_encoding=None))
