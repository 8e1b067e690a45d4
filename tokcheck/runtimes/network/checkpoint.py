"""Reads the values of the original checkpoint out of any model that holds them."""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd
from typing import TYPE_CHECKING, NamedTuple

from tokcheck.runtimes.network.placement import Block, Placed

if TYPE_CHECKING:
    from tokcheck.runtimes.network.decoding import Flags, Floats, Places


class Holder(NamedTuple):
    placed: Placed
    block: Block  # from the source to the tensor
    end: int  # in the source


class Checkpoint:
    """`changes` are added to what the tensors hold, as an adapter's are to its base."""

    def __init__(self, tensors: Iterable[Placed], changes: Checkpoint | None = None) -> None:
        self.tensors, self.changes = list(tensors), changes
        self._holders: dict[str, list[Holder]] = {}
        for placed in self.tensors:
            for block in map(Block.reversed, placed.blocks):
                self._holders.setdefault(block.source, []).append(Holder(placed, block, block.end))

    def __contains__(self, source: str) -> bool:
        return source in self._holders

    def size_of(self, source: str) -> int:
        return max(holder.end for holder in self._holders[source])

    def holders_of(self, source: str) -> list[Placed]:
        return [holder.placed for holder in self._holders.get(source, ())]

    def holding(self, wanted: Placed) -> list[Placed]:
        """The tensors that hold the sources of `wanted`, and those that change them."""
        own = [holder.placed for block in wanted.blocks for holder in self._overlapping(block)]
        return [*own, *(self.changes.holding(wanted) if self.changes else ())]

    def grain_for(self, wanted: Placed) -> int:
        """How many values in a row can be fetched together for this tensor."""
        sides = [wanted, *self.holding(wanted)]
        return gcd(*(it.tensor.width for it in sides), *(block.grain for it in sides for block in it.blocks))

    def values_for(self, wanted: Placed, starts: Places, length: int) -> tuple[Floats, Flags]:
        """The run of values that belongs at each start in `wanted`, and which of the runs are known."""
        import numpy as np

        values, is_known = np.zeros((len(starts), length), "f4"), np.zeros(len(starts), bool)
        for block in wanted.blocks:
            is_in_block, in_source = block.follow(starts)
            runs = np.flatnonzero(is_in_block)
            for placed, back, end in self._overlapping(block) if runs.size else ():
                if back.start > in_source.max() or end <= in_source.min():
                    continue
                is_held, in_holder = back.follow(in_source)
                if in_holder.size:
                    values[runs[is_held]] = placed.original(placed.tensor.take(in_holder, length))
                    is_known[runs[is_held]] = True
        if self.changes:
            values += self.changes.values_for(wanted, starts, length)[0]
        return values, is_known

    def _overlapping(self, block: Block) -> list[Holder]:
        first, end = block.source_start, block.reversed().end
        return [it for it in self._holders.get(block.source, ()) if it.block.start < end and first < it.end]
