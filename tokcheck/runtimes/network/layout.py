"""What the names and shapes of a model's tensors say about its layers. Only headers are read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tokcheck.knowledge.families import ARCHITECTURES
from tokcheck.runtimes.network.config import ModelConfig, Size

_IN_LAYER = re.compile(r"(?:blk|(?:(?:model|language_model)\.){0,2}layers)\.([0-9]{1,6})\.(.+)\.\w+")
_GGUF_NAMES = {
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
}


class Matrix(NamedTuple):
    name: str
    rows: int


class Layout(NamedTuple):
    layers: frozenset[int]
    parts: frozenset[str]
    first: dict[str, Matrix]  # the first layer's matrices, by their name in a GGUF


class Conflict(NamedTuple):
    matrix: Matrix
    expected: int
    settings: tuple[Size, ...]


def layout_of(tensors: Iterable[tuple[str, int | None]]) -> Layout | None:
    """Takes each tensor's name and, for a matrix, its number of rows. Returns None if no name has a layer number."""
    found = [(match, rows) for name, rows in tensors if (match := _IN_LAYER.fullmatch(name))]
    first = {
        _GGUF_NAMES.get(match[2], match[2]): Matrix(match[0], rows)
        for match, rows in found
        if match[1] == "0" and rows and match[0].endswith(".weight")
    }
    layers, parts = frozenset(int(match[1]) for match, _ in found), frozenset(match[2] for match, _ in found)
    return Layout(layers, parts, first) if found else None


def fits(config: ModelConfig, layout: Layout) -> bool:
    """Whether the tensors are those of a model with these settings."""
    has_layers = config.layers is None or len(layout.layers) == config.layers.value == max(layout.layers) + 1
    return has_layers and bool(layout.first) and not any(conflicts(config, layout))


def conflicts(config: ModelConfig, layout: Layout) -> Iterator[Conflict]:
    """The first layer's matrices whose number of rows does not match the settings."""
    for part, settings, expected in _expected_rows(config):
        if (matrix := layout.first.get(part)) and matrix.rows != expected:
            yield Conflict(matrix, expected, settings)


def _expected_rows(config: ModelConfig) -> Iterator[tuple[str, tuple[Size, ...], int]]:
    heads, kv_heads, size = config.heads, config.kv_heads, config.head_size
    if config.hidden:
        yield "attn_output", ("hidden",), config.hidden.value
    if config.feed_forward:
        yield "ffn_gate", ("feed_forward",), config.feed_forward.value
    if kv_heads and size:
        yield "attn_k", ("kv_heads", "head_size"), kv_heads.value * size.value
    if heads and size and config.architecture and not ARCHITECTURES[config.architecture.value].has_gated_queries:
        yield "attn_q", ("heads", "head_size"), heads.value * size.value
        if kv_heads:
            yield "attn_qkv", ("heads", "kv_heads", "head_size"), (heads.value + 2 * kv_heads.value) * size.value
