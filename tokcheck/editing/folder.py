"""Edits a folder's tokenizer files, then every side file that states the same value."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from tokcheck.editing.files import edit_file
from tokcheck.editing.side_files import SideFiles
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.edit import ADDED_ENDS, Edit, TableChange
from tokcheck.model.errors import EditError
from tokcheck.model.gguf import ROLE_KEYS
from tokcheck.model.vocab import WHOLE_KINDS
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.classes import is_written_out

# Side files can state these without the tokenizer file's help.
_SIDE_SETTINGS = {*ROLE_KEYS, "stops", "template"}
_SIDE_WITHOUT_JSON = {"add_bos", "add_eos", "matching", "prefix_scheme"}
# A second tokenizer file follows only where it can mean the same.
_SHARED_SETTINGS = ("tokens", "add_space_prefix")


def edit_folder(model: Model, edit: Edit) -> Artifact:
    folder = model.artifact
    parts = dict(folder.parts)
    file = edit.key.rpartition(":")[0] if edit.setting == "key" else folder.main_file
    if file in parts:
        parts[file] = _edit_main(model, parts[file], edit)
    for name, part in folder.parts.items():
        if name != file and edit.setting in _SHARED_SETTINGS:
            with suppress(EditError):
                parts[name] = _edit_second(part, edit)
    side_files = SideFiles(model)
    if edit.setting != "key" or file not in parts:
        side_files.state(edit)
    rewritten = {name for name in folder.quirks if name in parts and parts[name] is not folder.parts[name]}
    rewritten |= {name for name in folder.quirks if side_files.documents.get(name) is not folder.documents.get(name)}
    quirks = {name: quirk for name, quirk in folder.quirks.items() if name not in rewritten}
    return replace(folder, parts=parts, documents=side_files.documents, quirks=quirks)


def _edit_main(model: Model, part: Artifact, edit: Edit) -> Artifact:
    written_out, alone = is_written_out(model.artifact), resolve(part)
    if end := ADDED_ENDS.get(edit.setting):
        edit = replace(edit, key=model.text_of(model.id_of(end)) or edit.key)
    if not written_out and (edit.setting in ROLE_KEYS or edit.setting in _SIDE_WITHOUT_JSON):
        return part
    if edit.setting == "unk" and "unk" not in alone.ids:
        return part
    if not written_out and not (edit := _without_side_tokens(edit, len(alone.vocab))).value and edit.setting == "kinds":
        return part
    try:
        return edit_file(alone, edit)
    except EditError:
        if edit.setting in _SIDE_SETTINGS:
            return part
        raise


def _without_side_tokens(edit: Edit, size: int) -> Edit:
    """Added tokens past the end of a tokenizer.model live in the side files alone."""
    if edit.setting == "kinds":
        return replace(edit, value={i: kind for i, kind in edit.value.items() if i < size})
    if edit.setting != "tokens":
        return edit
    rows = {i: row for i, row in edit.value.rows.items() if i < size or row.kind not in WHOLE_KINDS}
    shrinks = edit.value.size is not None and edit.value.size < size
    return replace(edit, value=TableChange(rows, edit.value.size if shrinks else None))


def _edit_second(part: Artifact, edit: Edit) -> Artifact:
    alone = resolve(part)
    if edit.setting != "tokens":
        is_set = (alone.pipeline.prefix_scheme != "never") == edit.value
        return part if is_set else edit_file(alone, edit)
    texts = alone.vocab.texts
    rows = {i: row for i, row in edit.value.rows.items() if i < len(texts) and texts[i] != row.text}
    if not rows or part.format is not Format.SENTENCEPIECE:
        return part
    # A moved piece keeps the score and type that this file gave it.
    known, scores = alone.vocab.index, alone.vocab.scores or ()
    for token_id, row in rows.items():
        origin = known.get(row.text, token_id)
        kind = alone.vocab.kind(origin) if row.text in known else row.kind
        rows[token_id] = replace(row, score=scores[origin], kind=kind)
    change = TableChange(rows)
    if len(set(change.applied_to(alone.vocab).texts)) < len(texts):
        return part
    return edit_file(alone, replace(edit, value=change))
