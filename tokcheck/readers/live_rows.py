"""Takes a training set from a program: rows, a table, a trainer or its data loader, without importing any."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from tokcheck.readers.examples import ENCODED_FIELDS


def is_trainer(source: object) -> bool:
    return hasattr(source, "get_train_dataloader")


def rows_in(source: Any) -> Iterator[Any]:
    """A trainer gives what its collator makes, in the order of its loader."""
    items: Iterable[Any] = source
    if is_trainer(source):
        items = source.get_train_dataloader()
    elif hasattr(source, "itertuples"):  # to iterate over a table of pandas gives the names of its columns
        items = source.astype(object).where(source.notna(), None).to_dict("records")
    for item in items:
        if not isinstance(item, Mapping):
            yield item
            continue
        row = {name: cell.tolist() if hasattr(cell, "tolist") else cell for name, cell in item.items()}
        ids = row.get("input_ids")
        yield from _unbatched(row) if isinstance(ids, list) and ids and isinstance(ids[0], list) else [row]


def _unbatched(batch: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A collator that does not pad joins its rows, and their positions start again at each."""
    for place, ids in enumerate(batch["input_ids"]):
        is_joined = "position_ids" in batch and "attention_mask" not in batch
        starts = [at for at, position in enumerate(batch["position_ids"][place]) if position == 0] if is_joined else []
        for start, end in pairwise([0, *filter(None, starts), len(ids)]):
            yield {name: batch[name][place][start:end] for name in ENCODED_FIELDS if batch.get(name) is not None}
