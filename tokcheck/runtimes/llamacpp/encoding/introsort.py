"""The order in which GNU's `std::sort` leaves items.

llama.cpp sorts special tokens by length with it. The sort is not stable, and its order among tokens of one length
decides which of two overlapping tokens is cut out.
"""

from __future__ import annotations

from collections.abc import Sequence

_SHORT_RANGE = 16


def sorted_positions(keys: Sequence[int]) -> list[int]:
    """The positions of `keys`, in ascending order of key."""
    items = [(key, position) for position, key in enumerate(keys)]
    pending = [(0, len(items), 2 * (len(items).bit_length() - 1))]
    while pending:
        start, end, depth = pending.pop()
        if end - start <= _SHORT_RANGE:
            continue
        if depth == 0:
            items[start:end] = _heap_sorted(items[start:end])
        else:
            cut = _partition(items, start, end)
            pending += [(start, cut, depth - 1), (cut, end, depth - 1)]
    # The last pass is an insertion sort, which is stable.
    return [position for _, position in sorted(items, key=lambda item: item[0])]


def _partition(items: list[tuple[int, int]], start: int, end: int) -> int:
    median = _median(items, start + 1, (start + end) // 2, end - 1)
    items[start], items[median] = items[median], items[start]
    pivot, left, right = items[start][0], start + 1, end - 1
    while True:
        while items[left][0] < pivot:
            left += 1
        while pivot < items[right][0]:
            right -= 1
        if left >= right:
            return left
        items[left], items[right] = items[right], items[left]
        left, right = left + 1, right - 1


def _median(items: list[tuple[int, int]], first: int, middle: int, last: int) -> int:
    a, b, c = items[first][0], items[middle][0], items[last][0]
    if a < b:
        return middle if b < c else last if a < c else first
    return first if a < c else last if b < c else middle


def _heap_sorted(items: list[tuple[int, int]]) -> list[tuple[int, int]]:
    for top in reversed(range(len(items) // 2)):
        _place(items, top, len(items), items[top])
    for end in reversed(range(1, len(items))):
        item, items[end] = items[end], items[0]
        _place(items, 0, end, item)
    return items


def _place(heap: list[tuple[int, int]], top: int, size: int, item: tuple[int, int]) -> None:
    """Sink the hole at `top` to a leaf, then let `item` rise from there."""
    hole = top
    while (child := 2 * hole + 1) < size:
        if child + 1 < size and heap[child + 1][0] >= heap[child][0]:
            child += 1
        heap[hole], hole = heap[child], child
    while hole > top and heap[parent := (hole - 1) // 2][0] < item[0]:
        heap[hole], hole = heap[parent], parent
    heap[hole] = item
