"""Mutants of a GGUF in which one whole tensor is damaged. `compare` must name each."""

import shutil
from typing import NamedTuple

import gguf
import numpy as np

import tokcheck


def _random_bytes(data, _):
    """As from another part of the disk. They may decode to NaN."""
    return np.frombuffer(np.random.default_rng(0).bytes(data.nbytes), data.dtype).reshape(data.shape)


# Each takes a tensor's stored data and that of another of the same size and type, if there is one.
DAMAGE = {
    "zeroed": lambda data, _: np.zeros_like(data),
    "reversed": lambda data, _: data[::-1],
    "rolled by one": lambda data, _: np.roll(data, 1, 0),
    "random bytes": _random_bytes,
    "another tensor's": lambda _, other: other,
    "doubled": lambda data, _: data * 2 if data.dtype.kind == "f" else None,
    "negated": lambda data, _: -data if data.dtype.kind == "f" else None,
    "transposed": lambda data, _: data.T.reshape(data.shape) if data.dtype.kind == "f" and data.ndim == 2 else None,
}


class TensorMutant(NamedTuple):
    tensor: str
    damage: str

    def __str__(self):
        return f"{self.tensor} {self.damage}"


class Damager:
    """Damages one copy of the file in place, and mends it after each mutant."""

    def __init__(self, source, original, scratch):
        self._source, self._path = tokcheck.load(source), shutil.copyfile(original, scratch / original.name)
        self._tensors = {it.name: it for it in gguf.GGUFReader(self._path, "r+").tensors}

    def mutants(self):
        return [TensorMutant(name, damage) for name in self._tensors for damage in DAMAGE]

    def is_named(self, mutant):
        """None if this damage does not apply to the tensor, or leaves it as it was."""
        tensor = self._tensors[mutant.tensor]
        form = (tensor.data.shape, tensor.tensor_type)
        alike = [
            it.data for it in self._tensors.values() if it is not tensor and (it.data.shape, it.tensor_type) == form
        ]
        before = tensor.data.copy()
        after = DAMAGE[mutant.damage](before.copy(), alike[len(mutant.tensor) % len(alike)] if alike else None)
        if after is None or after.tobytes() == before.tobytes():
            return None
        tensor.data[:] = after
        try:
            failing = tokcheck.compare(self._source, self._path, fail_on="warning").failing
        finally:
            tensor.data[:] = before
        said = [
            (it.location, it.evidence.get("tensors", ())) for found in failing for it in (found, *found.consequences)
        ]
        return any(mutant.tensor == location or mutant.tensor in names for location, names in said)
