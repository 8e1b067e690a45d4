"""The bytes of edited tensors: patches for those that a file has, and an appendix for those that a GGUF gains."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Blob
from tokcheck.model.errors import WriteError
from tokcheck.model.gguf import Header, TensorInfo
from tokcheck.model.tensor_edit import ReorderRows
from tokcheck.readers.gguf_shards import TENSOR_COUNT_KEY
from tokcheck.runtimes.llamacpp.container import byte_size
from tokcheck.runtimes.network.decoding import to_floats
from tokcheck.runtimes.network.dispatch import StoredTensor, tensors_in
from tokcheck.runtimes.network.tensors import Plane

_F32 = 0


def tensor_patches(original: Artifact, edited: Artifact) -> Iterator[tuple[Blob, int, bytes]]:
    """One tensor at a time, so that no more than one is held in memory."""
    for name in dict(edited.tensor_edits):
        old, new = tensors_in(original).get(name), tensors_in(edited)[name]
        if old is not None and len(old.shape) == 1:
            yield old.planes[0].blob, old.planes[0].offset, to_floats(old.type_name, new.values())
        elif old is not None:
            yield from ((plane.blob, plane.offset, _reordered(new, plane)) for plane in old.planes)


def _reordered(tensor: StoredTensor, plane: Plane) -> bytes:
    rows = plane.read(list(range(tensor.row_count)))
    for change in tensor.changes:
        assert isinstance(change, ReorderRows)
        rows = rows[list(change.order)]
    return rows.tobytes()


def with_added_tensors(original: Artifact, edited: Artifact, data_size: int) -> tuple[Artifact, bytes]:
    """The GGUF with its new vectors listed, and the bytes that must follow its `data_size` bytes of tensor data."""
    names = [name for name in dict(edited.tensor_edits) if name not in tensors_in(original)]
    if not names:
        return edited, b""
    header: Header = edited.content
    end = max((tensor.offset + (byte_size(tensor) or 0) for tensor in header.tensors), default=0)
    if data_size > end + -end % header.alignment:
        raise WriteError(original.path, "it has bytes after its last tensor, so no tensor can be added")
    appendix, tensors = bytes(-data_size % header.alignment), list(header.tensors)
    for name in names:
        values = tensors_in(edited)[name].values()
        tensors.append(TensorInfo(name, values.shape, _F32, data_size + len(appendix)))
        appendix += to_floats("F32", values) + bytes(-values.nbytes % header.alignment)
    metadata = dict(header.metadata)
    if (total := metadata.get(TENSOR_COUNT_KEY)) and type(total.value) is int:
        metadata[TENSOR_COUNT_KEY] = replace(total, value=total.value + len(names), span=None)
    return replace(edited, content=replace(header, metadata=metadata, tensors=tuple(tensors))), appendix
