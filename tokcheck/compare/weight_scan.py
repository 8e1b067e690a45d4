"""Reads tensors for the sake of the NaN and Inf that reading notes. Both ways return why some could not be read."""

from __future__ import annotations

import re
from collections.abc import Mapping
from math import prod

from tokcheck.compare.rules.weights.sampling import rows_across
from tokcheck.compare.weight_depth import depth, in_chosen_layers
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.progress import Advance, progress
from tokcheck.runtimes.network.names import embedding_of
from tokcheck.runtimes.runtime import Loaded
from tokcheck.runtimes.weights.tensors import StoredTensor

_INTEGERS = re.compile(r"I\d+|BOOL")
_SAMPLED = re.compile(r"norm|attn_q|attn_k|[qk]_proj|qkv|^output\.|lm_head")
_SAMPLED_TENSORS, _SAMPLED_VALUES = 32, 1 << 14
_CHUNK_VALUES = 1 << 21


def weights_among(tensors: Mapping[str, StoredTensor]) -> list[StoredTensor]:
    """Masks and single bounds may rightly be infinite, and an integer cannot be."""
    return [
        tensor
        for name, tensor in tensors.items()
        if prod(tensor.shape) > 1 and "mask" not in name and not _INTEGERS.fullmatch(tensor.type_name)
    ]


def read_a_sample(model: Loaded, tensors: list[StoredTensor]) -> list[str]:
    by_name = {tensor.name: tensor for tensor in tensors if _SAMPLED.search(tensor.name) and tensor.decode}
    chosen = [by_name[name] for name in in_chosen_layers(by_name)[:_SAMPLED_TENSORS]]
    wanted = [(tensor, list(range(min(_SAMPLED_VALUES // tensor.width, tensor.row_count)))) for tensor in chosen]
    if embedding := embedding_of(model):
        wanted.append((embedding, rows_across(embedding, len(model.vocab) or embedding.row_count)))
    obstacles = []
    for tensor, rows in wanted:
        try:
            tensor.rows(rows)
        except UnsupportedError as error:
            obstacles.append(str(error))
    return obstacles


def read_everything(model: Loaded, tensors: list[StoredTensor]) -> list[str]:
    obstacles, done = [], 0
    with progress(f"scanning {model.path}", sum(tensor.row_bytes * tensor.row_count for tensor in tensors)) as advance:
        for tensor in tensors:
            try:
                _scan(tensor, done, advance)
            except UnsupportedError as error:
                obstacles.append(str(error))
            done += tensor.row_bytes * tensor.row_count
    return obstacles


def _scan(tensor: StoredTensor, done: int, advance: Advance) -> None:
    tensor.require_readable()
    scanned, key = depth().scanned, (tensor.planes[0].blob.name, tensor.planes[0].offset)
    if key not in scanned:
        step = max(_CHUNK_VALUES // tensor.width, 1)
        for start in range(0, tensor.row_count, step):
            end = min(start + step, tensor.row_count)
            tensor.decoded(list(range(start, end)))
            advance(done + end * tensor.row_bytes)
        scanned[key] = tensor.non_finite_rows
    tensor.non_finite_rows.update(scanned[key])
