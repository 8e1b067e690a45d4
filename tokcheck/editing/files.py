"""Picks the module that spells edits for one file."""

from __future__ import annotations

from tokcheck.editing.gguf import edit_gguf
from tokcheck.editing.sentencepiece_model import edit_sentencepiece
from tokcheck.editing.tokenizer_json import edit_tokenizer_json
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.model.vocab import BYTE_TOKEN, Kind
from tokcheck.runtimes.runtime import Model

_SPELLERS = {
    Format.GGUF: edit_gguf,
    Format.TOKENIZER_JSON: edit_tokenizer_json,
    Format.SENTENCEPIECE: edit_sentencepiece,
}


def edit_file(model: Model, edit: Edit) -> Artifact:
    file_format = model.artifact.format
    if edit.setting == "kinds" and file_format is not Format.GGUF and _misnames_a_byte(model, edit):
        raise EditError(f"in a {file_format.value} file, only a token such as <0x0A> can stand for a byte")
    edited = _SPELLERS[file_format](model, edit) if file_format in _SPELLERS else None
    if edited is None:
        raise EditError(f"a {file_format.value} file cannot hold this value of {edit.setting}")
    return edited


def _misnames_a_byte(model: Model, edit: Edit) -> bool:
    return any(kind == Kind.BYTE and not BYTE_TOKEN.fullmatch(model.text_of(i)) for i, kind in edit.value.items())
