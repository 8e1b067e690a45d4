"""The runs of zeros that a download leaves when it reserves the whole file and does not fill it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.weights.inventory import sample
from tokcheck.model.blob import Blob
from tokcheck.model.display import count
from tokcheck.model.run import Run
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.runtime import Model

_PROBES, _PROBES_ON_THE_HUB = 1024, 8
_PROBE_BYTES = 256
_SHORTEST_RUN = 16 << 10
_MOST_RUNS = 64
# A row of zeros may happen to have a few more beside it.
_OVERHANG_BYTES = 64


class Extent(NamedTuple):
    """One plane of a tensor in its file."""

    start: int
    end: int
    row_bytes: int
    tensor: StoredTensor


class ZeroRun(NamedTuple):
    start: int
    end: int
    extents: Sequence[Extent]

    @property
    def cuts_a_row(self) -> bool:
        """A model may have rows of zeros, or whole tensors. A download pays no heed to where they start and end."""
        edges = [(self.start, self.extents[0]), (self.end, self.extents[-1])]
        return any(
            _OVERHANG_BYTES <= (edge - it.start) % it.row_bytes <= it.row_bytes - _OVERHANG_BYTES
            for edge, it in edges
            if len(it.tensor.shape) > 1  # any part of a bias may be zero
        )

    @property
    def covers_a_layer(self) -> bool:
        matrices = sum(len(it.tensor.shape) > 1 for it in self.extents)
        return matrices > 3 and any("norm" in it.tensor.name for it in self.extents)


@rule(Stage.WEIGHTS, reads=["tensors"], effect="computes", on_reference=True)
def weights_zeroed(model: Model, run: Run) -> Iterator[Fault]:
    """A file of weights has a run of zeros that starts or ends inside a row, or that covers whole layers.

    Harm: the model loads, and writes nonsense. About a thousand places are probed, so a shorter run than a thousandth
    of the model may be missed, unless `--scan-weights` is given. Rows and tensors that are zero by design pass.
    Example: a download in parts that was interrupted, and left the file at its full size.
    Fix: download it again.
    """
    files = _extents_by_file(model)
    total = sum(extents[-1].end - extents[0].start for extents in files.values())
    for blob, extents in files.items():
        step = max(total // (_PROBES_ON_THE_HUB if blob.is_remote else _PROBES), _SHORTEST_RUN // 2)
        runs = list(_runs(blob, extents, _SHORTEST_RUN // 2 if run.every_value and not blob.is_remote else step))
        size = extents[-1].end - extents[0].start
        # A model that is blank from its first tensor to its last was made so, as a stand-in that has only shapes.
        is_blank = len(files) == 1 and sum(it.end - it.start for it in runs) >= 0.9 * size
        if damaged := [it for it in runs if it.cuts_a_row or (it.covers_a_layer and not is_blank)]:
            lost = sum(it.end - it.start for it in damaged)
            names = list(dict.fromkeys(it.tensor.name for zeros in damaged for it in zeros.extents))
            yield Fault(
                f"the model will talk nonsense: a broken download has left {lost:,} bytes of its weights as zeros",
                damaged[0].extents[0].tensor.location,
                help="download or copy it again, and compare its checksum",
                notes=[f"from byte {damaged[0].start:,}, in {count(names, 'tensor')}: {sample(names)}"],
                evidence={"bytes": lost, "offset": damaged[0].start, "tensors": names[:256]},
                subjects=["zeros"],
            )
            return


def _extents_by_file(model: Model) -> dict[Blob, list[Extent]]:
    files: dict[Blob, list[Extent]] = {}
    for tensor in (it for it in model.tensors.values() if it.size and it.is_whole):
        for blob, offset, row_bytes in tensor.planes:
            if blob.local_path or blob.is_remote:
                files.setdefault(blob, []).append(
                    Extent(offset, offset + row_bytes * tensor.row_count, row_bytes, tensor)
                )
    return {blob: sorted(extents, key=lambda it: it.start) for blob, extents in files.items()}


def _runs(blob: Blob, extents: list[Extent], step: int) -> Iterator[ZeroRun]:
    first, last = extents[0].start, extents[-1].end
    starts, reached, found = [it.start for it in extents], first, 0
    for place in (*range(first, last - _PROBE_BYTES, step), last - _PROBE_BYTES):
        if place < reached or found == _MOST_RUNS or not _is_zero(blob, place):
            continue
        start, reached = _edge(blob, place, first, step), _edge(blob, place, last - _PROBE_BYTES, step)
        covered = [
            it for it in extents[bisect_right(starts, start) - 1 : bisect_right(starts, reached - 1)] if it.end > start
        ]
        if reached - start >= _SHORTEST_RUN and covered:
            found += 1
            yield ZeroRun(max(start, covered[0].start), min(reached, covered[-1].end), covered)


def _is_zero(blob: Blob, place: int) -> bool:
    return not blob.read(place, _PROBE_BYTES).strip(b"\0")


def _edge(blob: Blob, inside: int, limit: int, longest_step: int) -> int:
    """Where the zeros around `inside` stop, on the side of `limit`. A step is too short to leap over many values."""
    direction, step = 1 if limit >= inside else -1, _PROBE_BYTES
    while inside != limit and step >= _PROBE_BYTES:
        place = inside + direction * min(step, abs(limit - inside))
        if _is_zero(blob, place):
            inside, step = place, min(2 * step, longest_step) if step < longest_step else step
        else:
            step = longest_step = step // 2
    # The last step that failed was shorter than two probes, so the edge is within three.
    reach = 3 * _PROBE_BYTES
    if direction > 0:
        rest = blob.read(inside, reach)
        return inside + len(rest) - len(rest.lstrip(b"\0"))
    before = blob.read(max(inside - reach, limit), min(reach, inside - limit))
    return inside - len(before) + len(before.rstrip(b"\0"))
