"""Numbers in configs, as scripts and editors write them."""

from __future__ import annotations

import re
from typing import Any

# The keys of config.json that transformers 5 accepts only as integers.
SIZE_KEYS = frozenset(
    ("vocab_size", "hidden_size", "intermediate_size", "head_dim", "max_position_embeddings", "sliding_window")
) | {"num_hidden_layers", "num_attention_heads", "num_key_value_heads", "n_embd", "n_head", "n_layer", "n_positions"}


def whole_number(value: Any) -> int | None:
    """2, whether it is written as 2, 2.0 or "2"."""
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value) else None


def as_meant(key: str, value: Any) -> Any:
    number = whole_number(value) if key in SIZE_KEYS else None
    return value if number is None else number
