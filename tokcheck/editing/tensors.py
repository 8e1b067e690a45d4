"""Records tensor edits on the artifact. The tensor data itself changes only when a copy of the file is written."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.model.tensor_edit import AddToValues, CopyOf, SetValues, TensorChange, Transpose
from tokcheck.readers.adapter import safetensors_of
from tokcheck.runtimes.network.decoding import FLOAT_SIZES
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.runtime import Model

_LARGEST_FLOAT = 3.4e38


def changes_of(edit: Edit) -> Mapping[str, TensorChange]:
    changes: Mapping[str, TensorChange] = {edit.key: edit.value} if edit.setting == "tensor" else edit.value
    return changes


def earlier_changes(model: Model, edit: Edit) -> tuple[tuple[str, TensorChange], ...]:
    """The changes already recorded for the tensors that this edit touches."""
    return tuple(item for item in model.artifact.tensor_edits if item[0] in changes_of(edit))


def edit_tensors(model: Model, edit: Edit) -> Artifact:
    artifact, tensors = model.artifact, model.tensors
    if artifact.format not in (Format.GGUF, Format.FOLDER) or not tensors:
        raise EditError("only the tensors of a GGUF or safetensors file can be rewritten")
    if not all(tensor.is_whole for tensor in tensors.values()):
        raise EditError("the tensor data is cut short")
    for name, change in changes_of(edit).items():
        if not _can_hold(model, tensors.get(name), change):
            raise EditError(f"{quote(name)} cannot be rewritten in this way")
    return replace(artifact, tensor_edits=(*artifact.tensor_edits, *changes_of(edit).items()))


def rename_tensors(artifact: Artifact, names: Mapping[str, str]) -> Artifact:
    present = [tensor.name for tensor in safetensors_of(artifact)] if artifact.format is Format.FOLDER else []
    if not names.keys() <= set(present) or artifact.tensor_edits:
        raise EditError("only the tensors of a safetensors file can be renamed, and only before they are changed")
    if len({names.get(name, name) for name in present}) < len(present):
        raise EditError("two tensors would get the same name")
    stored = {new: old for old, new in artifact.renamed_tensors.items()}
    renamed = {stored.get(name, name): new for name, new in names.items()}
    return replace(artifact, renamed_tensors={**artifact.renamed_tensors, **renamed})


def _can_hold(model: Model, tensor: StoredTensor | None, change: TensorChange) -> bool:
    if isinstance(change, SetValues):
        fits = tensor is None or (tensor.type_name, tensor.shape) == ("F32", (len(change.values),))
        are_floats = bool(change.values) and all(abs(value) < _LARGEST_FLOAT for value in change.values)
        return model.artifact.format is Format.GGUF and fits and are_floats
    if tensor is None or Transpose() in tensor.changes:
        return False
    if isinstance(change, CopyOf):
        edited = dict(model.artifact.tensor_edits)
        other = model.tensors.get(change.name)
        return (
            other is not None and other.is_stored_like(tensor) and edited.keys().isdisjoint((tensor.name, other.name))
        )
    if isinstance(change, Transpose):
        return len(tensor.shape) == 2 and tensor.type_name in FLOAT_SIZES and not tensor.changes
    is_float_vector = len(tensor.shape) == 1 and tensor.type_name in FLOAT_SIZES
    if isinstance(change, AddToValues):
        return is_float_vector and (change.exact is None or len(change.exact) == tensor.width)
    is_matrix = len(tensor.shape) in (2, 3) and bool(tensor.planes)
    return (is_float_vector or is_matrix) and sorted(change.order) == list(range(tensor.shape[0]))
