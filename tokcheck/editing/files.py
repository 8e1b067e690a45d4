"""Picks the module that spells edits for one file."""

from __future__ import annotations

from tokcheck.editing.gguf import edit_gguf
from tokcheck.editing.sentencepiece_model import edit_sentencepiece
from tokcheck.editing.tokenizer_json import edit_tokenizer_json
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.runtimes.loaded import Loaded

_SPELLERS = {
    Format.GGUF: edit_gguf,
    Format.TOKENIZER_JSON: edit_tokenizer_json,
    Format.SENTENCEPIECE: edit_sentencepiece,
}


def edit_file(model: Loaded, edit: Edit) -> Artifact:
    file_format = model.artifact.format
    edited = _SPELLERS[file_format](model, edit) if file_format in _SPELLERS else None
    if edited is None:
        raise EditError(f"a {file_format.value} file cannot hold this value of {edit.setting}")
    return edited
