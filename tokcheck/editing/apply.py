"""Applies edits in memory. The same code serves to test a cause and to repair a file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tokcheck.editing.adapter_config import edit_adapter_config, is_of_adapter_config
from tokcheck.editing.added_files import with_document, with_file
from tokcheck.editing.files import edit_file, edit_folder
from tokcheck.editing.tensors import earlier_changes, edit_tensors, rename_tensors
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.edit import UNCHECKED, Edit, Row
from tokcheck.model.errors import EditError
from tokcheck.model.setting import is_role
from tokcheck.model.tensor_edit import TENSOR_SETTINGS
from tokcheck.model.vocab import Kind, Matching
from tokcheck.readers.adapter import ADAPTER_CONFIG
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.sentencepiece.runtime import has_fairseq_offset

_BY_ID = ("tokens", "kinds", "scores")


def apply(model: Model, edits: Iterable[Edit]) -> Model:
    """Returns the model with the edits applied.

    Raises `EditError` if the format cannot hold an edit, or the model does not have the old value that it expects.
    """
    for edit in edits:
        if edit.old is not UNCHECKED and (found := current_value(model, edit)) != edit.old:
            if found == edit.value:
                continue
            raise EditError(f"{edit.key or edit.setting} no longer has the value that this edit expects")
        model = resolve(_edited(model, edit))
    return model


def _edited(model: Model, edit: Edit) -> Artifact:
    artifact = model.artifact
    if edit.setting == "tensor names":
        return rename_tensors(artifact, edit.value)
    if is_of_adapter_config(edit):
        return edit_adapter_config(artifact, edit)
    if artifact.adapter and not artifact.adapter.has_tokenizer:
        raise EditError("the adapter has no tokenizer of its own, and its base is never edited through it")
    if edit.setting in TENSOR_SETTINGS:
        return edit_tensors(model, edit)
    if edit.setting in ("file", "document"):
        return (with_file if edit.setting == "file" else with_document)(artifact, edit.key, edit.value)
    if edit.setting == "encoding":
        return _resaved(artifact, edit.key)
    if has_fairseq_offset(model) and (edit.setting in _BY_ID or artifact.format is not Format.FOLDER):
        raise EditError("the SentencePiece model numbers its tokens one lower than the model does")
    return (edit_folder if artifact.format is Format.FOLDER else edit_file)(model, edit)


def _resaved(artifact: Artifact, file: str) -> Artifact:
    """Drops a file's quirk, so that it is written afresh. The tokenizer does not change: readers ignore quirks."""
    if file in artifact.unreadable:
        raise EditError(f"{file} cannot be edited: {artifact.unreadable[file].cause}")
    if artifact.source is None and artifact.format is not Format.FOLDER:
        raise EditError("it can be saved again only as part of its folder")
    edited = replace(artifact, quirks={name: quirk for name, quirk in artifact.quirks.items() if name != file})
    # Forget a lone file's source, or the library would be given the bytes on disk, which still have the quirk.
    return edited if artifact.parts else replace(edited, source=None)


def expecting_current(model: Model, edit: Edit) -> Edit:
    """Makes the edit apply only while the setting still has its present value."""
    return replace(edit, old=current_value(model, edit))


def current_value(model: Model, edit: Edit) -> Any:
    """What the model holds where the edit would write, in the form of `edit.value`."""
    setting, vocab = edit.setting, model.vocab
    if setting == "tensor names":
        return model.artifact.renamed_tensors
    if setting == "document":
        return model.artifact.documents.get(edit.key)
    if setting in TENSOR_SETTINGS:
        return earlier_changes(model, edit)
    if is_role(setting):
        return model.id_of(setting)
    if setting in ("add_bos", "add_eos"):
        flag = getattr(model, setting)
        return flag and flag.value
    if setting == "add_space_prefix":
        return model.pipeline.prefix_scheme != "never"
    if setting == "encoding":
        return model.artifact.quirks.get(edit.key)
    if setting == "file":
        return model.artifact.parts.get(edit.key)
    if setting == "modelfile":
        return model.artifact.modelfile
    if setting == "stops":
        return tuple(model.stops or ())
    if setting == "tokens":
        # Compare only the texts, because an earlier edit may have changed a token's type or score.
        return replace(
            edit.value, rows={i: Row(model.text_of(i), Kind.NORMAL) for i in edit.value.rows}, size=len(vocab)
        )
    if setting == "kinds":
        return {i: Kind(model.declared_kinds[i]) for i in edit.value if vocab.has(i)}
    if setting == "matching":
        return {i: vocab.matching.get(i, Matching()) for i in edit.value}
    if setting in ("scores", "merges"):
        return getattr(vocab, setting)
    if setting == "template":
        found = (model.templates or {}).get(edit.key)
        return found and found.value
    return _raw_value(model, edit.key) if setting == "key" else getattr(model.pipeline, setting)


def _raw_value(model: Model, key: str) -> Any:
    artifact = model.artifact
    if artifact.format is Format.GGUF:
        return artifact.content.metadata.get(key)
    file, _, path = key.rpartition(":")
    value = artifact.parts[file].content if file in artifact.parts else artifact.documents.get(file, artifact.content)
    if artifact.adapter and file == ADAPTER_CONFIG:
        value = artifact.adapter.config
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value
