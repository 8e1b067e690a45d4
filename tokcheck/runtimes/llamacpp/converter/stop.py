"""A reason for which the converter writes no GGUF."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tokcheck.model.setting import Location

Cause = Literal[
    "unsupported", "architecture", "setting", "quantization", "tensor", "file", "class", "code", "size", "pre", "token"
]


@dataclass(frozen=True)
class Stop:
    cause: Cause
    reason: str
    location: Location | str
    help: str = ""
    # Nothing is wrong with the folder: it is just not something that llama.cpp takes.
    is_by_design: bool = False
