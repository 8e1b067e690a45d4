"""The new bytes of each tokenizer file, config and template that an edit has changed."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from tokcheck.fix.json_text import edited_json, fresh_json
from tokcheck.fix.written import CHANGED_SINCE_READ
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import MemoryBlob
from tokcheck.model.errors import WriteError
from tokcheck.readers.sentencepiece_model import read_sentencepiece
from tokcheck.readers.text import read_json, read_text
from tokcheck.readers.vocab_files import MERGES_FILE, read_lines

_STORABLE = (Format.TOKENIZER_JSON, Format.SENTENCEPIECE)
# Stands for the old and new content of a file whose text stays, and is only saved as plain UTF-8.
_SAME_TEXT = object()


def changed_documents(original: Artifact, edited: Artifact) -> dict[str, tuple[Any, Any]]:
    """The old and the new object by file name, None for no file. A lone file has the name ""."""
    old, new = _documents(original), _documents(edited)
    resaved = [name for name in original.quirks if name not in edited.quirks]
    names = [name for name in {**old, **new} if not _is_same(old.get(name), new.get(name))]
    for name in names:
        if not is_plain_name(name):
            raise WriteError(original.path, f"{name!r} cannot be the name of a file in it")
        _refuse_unstorable(original, name, must_be_on_disk=True)
        _refuse_unstorable(edited, name, must_be_on_disk=False)
    return dict.fromkeys(resaved, (_SAME_TEXT, _SAME_TEXT)) | {name: (old.get(name), new.get(name)) for name in names}


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (
        isinstance(old, Artifact) and isinstance(new, Artifact) and old.vocab is new.vocab is not None
    )


def is_plain_name(name: str) -> bool:
    path = PurePosixPath(name)
    return not (path.is_absolute() or ".." in path.parts or set(name) & set("\\:\0"))


def new_bytes(path: Path, data: bytes | None, old: Any, new: Any) -> bytes | None:
    """`data` is what the file holds now, which must still be `old`."""
    if old is None and os.path.lexists(path):
        raise WriteError(str(path), "it would be overwritten, but was not read; mend or remove it, and try again")
    blob = MemoryBlob(str(path), data or b"")
    if old is _SAME_TEXT and data is not None:
        return _as_plain_text(blob, path.name).encode()
    if old is not None and (data is None or not _holds(blob, old)):
        raise WriteError(str(path), CHANGED_SINCE_READ)
    if new is None:
        return None
    try:
        if isinstance(new, str):
            return _template(blob, old, new).encode()
        return _json(blob, old, new) if isinstance(new, dict) else bytes(new.SerializeToString())
    except UnicodeError as error:
        raise WriteError(str(path), "the new text is not valid Unicode") from error


def _as_plain_text(blob: MemoryBlob, name: str) -> str:
    text: str = read_text(blob, keep_line_ends=True).value
    if name not in (MERGES_FILE, "vocab.txt"):
        return text
    line_end = "\r\n" if "\r\n" in text else "\n"
    return "".join(line + line_end for line in read_lines(blob).value)


def _documents(artifact: Artifact) -> dict[str, Any]:
    if artifact.format is not Format.FOLDER:
        return {"": artifact.content if artifact.format in _STORABLE else artifact}
    parts = {name: _documents(part)[""] for name, part in artifact.parts.items()}
    return {**artifact.documents, **parts}


def _refuse_unstorable(artifact: Artifact, name: str, must_be_on_disk: bool) -> None:
    part = artifact.parts.get(name) if name else artifact
    if part is not None and (part.format not in _STORABLE or (must_be_on_disk and part.source is None)):
        what = f"a {part.format.value} file" if part.format not in _STORABLE else "a vocabulary file"
        raise WriteError(part.path, f"{what} cannot be rewritten; save the tokenizer as tokenizer.json and fix that")


def _holds(blob: MemoryBlob, value: Any) -> bool:
    if isinstance(value, str):
        return bool(read_text(blob).value == value)
    if isinstance(value, dict):
        return _holds_json(blob, value)
    return bool(read_sentencepiece(blob).content.SerializeToString() == value.SerializeToString())


def _holds_json(blob: MemoryBlob, value: Any) -> bool:
    import orjson

    # The usual file needs none of the reader's care, which takes twice as long.
    with suppress(orjson.JSONDecodeError):
        if orjson.loads(blob.read(0, blob.size)) == value:
            return True
    # As text, a NaN equals itself and a tuple equals a list.
    return json.dumps(read_json(blob).value) == json.dumps(value)


def _template(blob: MemoryBlob, old: str | None, new: str) -> str:
    text: str = read_text(blob, keep_line_ends=True).value
    if new == old:
        return text
    return new.replace("\r\n", "\n").replace("\n", "\r\n") if "\r\n" in text else new


def _json(blob: MemoryBlob, old: Any, new: Any) -> bytes:
    text = fresh_json(new) if old is None else edited_json(read_text(blob, keep_line_ends=True).value, old, new)
    written = MemoryBlob(blob.name, data := text.encode())
    if not _holds(written, new):
        raise WriteError(blob.name, "JSON cannot hold the new value")
    return data
