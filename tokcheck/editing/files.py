"""Takes an edit to the files that must change: a lone file, or every file of a folder that states the value."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from tokcheck.editing.gguf import edit_gguf
from tokcheck.editing.sentencepiece_model import edit_sentencepiece
from tokcheck.editing.side_files import SideFiles
from tokcheck.editing.tokenizer_json import edit_tokenizer_json
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.edit import ADDED_ENDS, Edit, TableChange
from tokcheck.model.errors import EditError
from tokcheck.model.gguf import ROLE_KEYS
from tokcheck.model.vocab import BYTE_TOKEN, WHOLE_KINDS, Kind
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.classes import is_written_out

_EDITORS = {
    Format.GGUF: edit_gguf,
    Format.TOKENIZER_JSON: edit_tokenizer_json,
    Format.SENTENCEPIECE: edit_sentencepiece,
}


# The side files can state these settings even if the tokenizer file has no place for them.
_SIDE_SETTINGS = {*ROLE_KEYS, "stops", "template"}
_SIDE_SETTINGS_WITHOUT_JSON = {"add_bos", "add_eos", "matching", "prefix_scheme"}
# Only these settings mean the same in every format, so only they are copied to a folder's other tokenizer files.
_SHARED_SETTINGS = ("tokens", "add_space_prefix")


def edit_file(model: Model, edit: Edit) -> Artifact:
    file_format = model.artifact.format
    if edit.setting == "kinds" and file_format is not Format.GGUF and _misnames_a_byte(model, edit):
        raise EditError(f"in a {file_format.value} file, only a token such as <0x0A> can stand for a byte")
    edited = _EDITORS[file_format](model, edit) if file_format in _EDITORS else None
    if edited is None:
        raise EditError(f"a {file_format.value} file cannot hold this value of {edit.setting}")
    return edited


def _misnames_a_byte(model: Model, edit: Edit) -> bool:
    return any(kind == Kind.BYTE and not BYTE_TOKEN.fullmatch(model.text_of(i)) for i, kind in edit.value.items())


def edit_folder(model: Model, edit: Edit) -> Artifact:
    folder = model.artifact
    parts = dict(folder.parts)
    file = edit.key.rpartition(":")[0] if edit.setting == "key" else folder.main_file
    if file in parts:
        parts[file] = _edit_main(model, parts[file], edit)
    for name, part in folder.parts.items():
        if name != file and edit.setting in _SHARED_SETTINGS:
            with suppress(EditError):
                parts[name] = _edit_secondary(part, edit)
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
    if not written_out and (edit.setting in ROLE_KEYS or edit.setting in _SIDE_SETTINGS_WITHOUT_JSON):
        return part
    if edit.setting == "unk" and "unk" not in alone.ids:
        return part
    if not written_out:
        edit = _without_side_tokens(edit, len(alone.vocab))
        if edit.setting == "kinds" and not edit.value:
            return part
    try:
        return edit_file(alone, edit)
    except EditError:
        if edit.setting in _SIDE_SETTINGS:
            return part
        raise


def _without_side_tokens(edit: Edit, size: int) -> Edit:
    """Leaves out the added tokens past the end of a tokenizer.model, which only the side files list."""
    if edit.setting == "kinds":
        return replace(edit, value={i: kind for i, kind in edit.value.items() if i < size})
    if edit.setting != "tokens":
        return edit
    rows = {i: row for i, row in edit.value.rows.items() if i < size or row.kind not in WHOLE_KINDS}
    shrinks = edit.value.size is not None and edit.value.size < size
    return replace(edit, value=TableChange(rows, edit.value.size if shrinks else None))


def _edit_secondary(part: Artifact, edit: Edit) -> Artifact:
    """Keeps another tokenizer file in step with the main one, such as a tokenizer.model beside a tokenizer.json."""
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
