"""One tensor in a file: where its rows lie, and how they become numbers."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from tokcheck.model.blob import Blob, MemoryBlob
from tokcheck.model.display import quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.setting import Location
from tokcheck.model.tensor_edit import AddToValues, ReorderRows, Transpose
from tokcheck.runtimes.network.decoding import FLOAT_SIZES, from_floats, from_scaled_int8

if TYPE_CHECKING:
    from tokcheck.runtimes.network.decoding import Bytes, Floats, Places

# Reading across a gap this small costs less than another request.
_BRIDGED_BYTES = 16 << 10
# How many decoded values a tensor caches, since several rules sample the same rows.
_REMEMBERED_VALUES = 1 << 22


class Plane(NamedTuple):
    """Rows of equal size, one after another. Some formats keep codes and scales in planes of their own."""

    blob: Blob
    offset: int
    row_bytes: int

    def read(self, rows: list[int]) -> Bytes:
        """Reads the bytes of `rows`, which must ascend without repeats."""
        import numpy as np

        parts = []
        for run in self._runs(rows):
            count = run[-1] + 1 - run[0]
            data = self.blob.read(self.offset + run[0] * self.row_bytes, count * self.row_bytes)
            if len(data) < count * self.row_bytes:
                raise UnsupportedError("the tensor data is cut short")
            block = np.frombuffer(data, np.uint8).reshape(count, self.row_bytes)
            parts.append(block if count == len(run) else block[np.array(run) - run[0]])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _runs(self, rows: list[int]) -> Iterator[list[int]]:
        start = 0
        for end in range(1, len(rows)):
            if (rows[end] - rows[end - 1] - 1) * self.row_bytes > _BRIDGED_BYTES:
                yield rows[start:end]
                start = end
        yield rows[start:]


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """A row runs along the last dimension, so a vector is one row. Reading may raise `UnsupportedError`."""

    name: str
    shape: tuple[int, ...]  # slowest-varying first, as in numpy
    type_name: str
    planes: tuple[Plane, ...]
    # Takes the rows' bytes from each plane and returns their values. None for a type that we cannot decode.
    decode: Callable[..., Floats] | None
    file: str = ""  # within a folder or a split GGUF
    changes: tuple[ReorderRows | AddToValues | Transpose, ...] = ()
    # The rows that hold NaN or infinity, among those that any rule has read so far.
    non_finite_rows: set[int] = field(default_factory=set, init=False, repr=False)
    _remembered: dict[int, Floats] = field(default_factory=dict, init=False, repr=False)

    @property
    def location(self) -> Location:
        return Location(self.name, self.file)

    @property
    def width(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def row_count(self) -> int:
        return prod(self.shape[:-1])

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def row_bytes(self) -> int:
        return sum(plane.row_bytes for plane in self.planes)

    @property
    def stored_bytes(self) -> int:
        return self.row_bytes * self.row_count

    @property
    def is_remote(self) -> bool:
        return any(plane.blob.is_remote for plane in self.planes)

    @property
    def is_computed(self) -> bool:
        """It is worked out from other tensors, and has no bytes of its own."""
        return False

    @property
    def telling_rows(self) -> Sequence[int]:
        """The rows that a sample must not miss."""
        return ()

    def is_stored_like(self, other: StoredTensor) -> bool:
        forms = [(it.shape, it.type_name, [plane.row_bytes for plane in it.planes]) for it in (self, other)]
        return bool(self.planes) and forms[0] == forms[1]

    @property
    def is_whole(self) -> bool:
        return all(plane.offset + plane.row_bytes * self.row_count <= plane.blob.size for plane in self.planes)

    def values(self) -> Floats:
        self.require_readable()
        return self.rows(range(self.row_count)).reshape(self.shape)

    def rows(self, indices: Iterable[int]) -> Floats:
        import numpy as np

        self.require_readable()
        wanted = np.fromiter(indices, np.int64)
        if not wanted.size or not self.width:
            return np.zeros((wanted.size, self.width), np.float32)
        if wanted.min() < 0 or wanted.max() >= self.row_count:
            raise IndexError(f"{self.name} has {self.row_count} rows")
        known = self._remembered
        if new := sorted(set(wanted.tolist()).difference(known)):
            known = known if (len(known) + len(new)) * self.width <= _REMEMBERED_VALUES else dict(known)
            known.update(zip(new, self._edited_rows(np.array(new)), strict=True))
        return np.stack([known[row] for row in wanted.tolist()])

    def take(self, starts: Places, length: int) -> Floats:
        """The run of values that starts at each place. `length` must divide the width and every start."""
        import numpy as np

        self.require_readable()
        rows, runs = np.divmod(starts, self.width)
        wanted, which = np.unique(rows, return_inverse=True)
        values: Floats = self._edited_rows(wanted).reshape(len(wanted), -1, length)[which, runs // length]
        return values

    @property
    def why_unreadable(self) -> str | None:
        if self.decode is None:
            return f"{quote(self.name)} has the type {quote(self.type_name)}, which cannot be decoded"
        return None if self.is_whole else "the tensor data is cut short"

    def require_readable(self) -> None:
        if reason := self.why_unreadable:
            raise UnsupportedError(reason)

    def _edited_rows(self, rows: Places) -> Floats:
        """`rows` must ascend without repeats."""
        import numpy as np

        if not self.changes:
            return self.decoded(rows.tolist())
        if Transpose() in self.changes:
            return self.decoded(list(range(self.row_count))).reshape(self.width, -1).T[rows]
        for change in reversed(self.changes):
            if isinstance(change, ReorderRows) and len(self.shape) > 1:
                each = self.row_count // self.shape[0]
                rows = np.array(change.order)[rows // each] * each + rows % each
        stored, which = np.unique(rows, return_inverse=True)
        return self._changed(self.decoded(stored.tolist())[which])

    def decoded(self, rows: list[int]) -> Floats:
        """Decodes `rows` as stored, ignoring `changes`. They must ascend without repeats."""
        import numpy as np

        assert self.decode is not None
        with np.errstate(all="ignore"):
            values = self.decode(*(plane.read(rows) for plane in self.planes)).reshape(len(rows), self.width)
        self.non_finite_rows.update(rows[place] for place in np.flatnonzero(~np.isfinite(values).all(1)))
        return values

    def _changed(self, rows: Floats) -> Floats:
        import numpy as np

        for change in self.changes:
            if isinstance(change, AddToValues):
                rows = rows + np.float32(change.amount) if change.exact is None else np.array([change.exact], "f4")
            elif isinstance(change, ReorderRows) and len(self.shape) == 1:
                rows = rows[:, list(change.order)]
        return rows


def float_tensor(
    name: str, shape: tuple[int, ...], blob: Blob, offset: int, type_name: str = "F32", file: str = ""
) -> StoredTensor:
    plane = Plane(blob, offset, prod(shape[-1:]) * FLOAT_SIZES[type_name])
    return StoredTensor(name, shape, type_name, (plane,), partial(from_floats, type_name), file)


def scaled_int8_tensor(name: str, shape: tuple[int, ...], blob: Blob, offset: int, group_size: int) -> StoredTensor:
    """All the int8 values, then a float32 scale for each group. If groups span rows, each group counts as a row."""
    if shape[-1] % group_size:
        shape = (prod(shape) // group_size, group_size)
    planes = Plane(blob, offset, shape[-1]), Plane(blob, offset + prod(shape), shape[-1] // group_size * 4)
    return StoredTensor(name, shape, "int8", planes, from_scaled_int8)


def vector_in_memory(name: str, values: Sequence[float]) -> StoredTensor:
    return float_tensor(name, (len(values),), MemoryBlob(name, struct.pack(f"<{len(values)}f", *values)), 0)
