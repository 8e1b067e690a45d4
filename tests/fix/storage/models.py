"""Small models to write to, and the edits that force each way of writing."""

import os
import random
import shutil
from dataclasses import replace

import gguf
import numpy as np
import pytest

from tests.support import FIXTURES, copy_folder
from tokcheck.api.inputs import read
from tokcheck.fix.storage import disk
from tokcheck.fix.storage.in_place import write_in_place
from tokcheck.model.gguf import Field, GgufType

NOTE = "general.description"
NOTE_LENGTH = 6000
# By the new length of the note.
WAYS = {"overwrite": NOTE_LENGTH, "padding": 10, "insert": 15000}

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, flock and links")


def make_gguf(path, note_length=NOTE_LENGTH, alignment=None, **splitting):
    writer = gguf.GGUFWriter(path, "llama", **splitting)
    if alignment:
        writer.add_custom_alignment(alignment)
    writer.add_description("o" * note_length)
    writer.add_token_list(["a", "b", "c"])
    for number in range(3):
        writer.add_tensor(f"t{number}", np.frombuffer(random.Random(number).randbytes(120_000), np.int32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def make_model(parent, kind):
    if kind == "folder":
        return copy_folder(FIXTURES / "spm", parent / "model")
    if kind in ("bpe.gguf", "bpe/tokenizer.json"):
        return shutil.copyfile(FIXTURES / kind, parent / os.path.basename(kind))
    if kind == "insert":
        require_insert(parent)
    return make_gguf(parent / "model.gguf")


def require_insert(folder):
    with open(folder / "probe", "wb+", buffering=0) as file:
        block = disk.block_size(file.fileno()) or 1
        file.write(bytes(2 * block))
        with disk.lease(file.fileno()) as is_granted:
            can_insert = is_granted and disk.shift(file.fileno(), block, block)
    (folder / "probe").unlink()
    if not can_insert:
        pytest.skip("this file system cannot insert blocks")


def with_fields(artifact, fields):
    metadata = {key: field for key, field in {**artifact.content.metadata, **fields}.items() if field is not None}
    return replace(artifact, content=replace(artifact.content, metadata=metadata))


def edit(path, length=15000):
    """The model as read and as edited. In a folder, one file is changed, one made and one deleted."""
    original = read(path)
    if original.parts:
        documents = {name: value for name, value in original.documents.items() if name != "generation_config.json"}
        documents["config.json"] = {**documents["config.json"], "note": length}
        documents["additional_chat_templates/tools.jinja"] = f"{length}"
        return original, replace(original, documents=documents)
    if isinstance(original.content, dict):
        return original, replace(original, content={**original.content, "note": length})
    return original, with_fields(original, {NOTE: Field(GgufType.STRING, "n" * length)})


def fix(path, length=15000):
    return write_in_place(*edit(path, length))


def snapshot(folder):
    """All that is in a folder, hidden files, modes and links included."""
    return {
        path.relative_to(folder).as_posix(): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in folder.rglob("*")
    }


def tensors(path):
    return {tensor.name: tensor.data.tobytes() for tensor in gguf.GGUFReader(path).tensors}
